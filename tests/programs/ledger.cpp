// ledger MILLISECONDS: use CPU time in a C++ function, in its inlined callee, and in libc.
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <vector>

namespace ledger
{
static volatile unsigned long sink;

__attribute__((always_inline)) inline void mix()
{
	for (int i = 0; i < 100000; i++)
		sink = sink * 31 + i;
}

__attribute__((noipa)) void reconcile(std::vector<char> &pages)
{
	mix();
	for (int i = 0; i < 4; i++)
		sink += memchr(pages.data() + i, 1, pages.size() - i) != nullptr;
}
} // namespace ledger

int main(int argc, char **argv)
{
	std::vector<char> pages(4 << 20);
	while (argc > 1 && clock() < atol(argv[1]) * (CLOCKS_PER_SEC / 1000))
		ledger::reconcile(pages);
	return 0;
}
