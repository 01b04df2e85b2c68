"""See growth.c."""

import sys

kept = []


def use_scratch():
    return len(b"x" * (40 << 20))


def fill_cache():
    kept.append(b"x" * (2 << 20))


def parse_request(number):
    return ["x" * (16 + (number + 50 * i) % 400) for i in range(8)]


def remember_session(number):
    kept.append(f"{number:200}")


def handle_large_request(_number):
    use_scratch()
    fill_cache()


def handle_small_request(number):
    fields = parse_request(number)
    remember_session(number)
    return len(fields)


handle_request = handle_large_request if sys.argv[1] == "buffers" else handle_small_request
for line in sys.stdin:
    for request_number in range(int(line)):
        handle_request(request_number)
    print("done", flush=True)
