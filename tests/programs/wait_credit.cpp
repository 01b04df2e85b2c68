// Waits whose state or source line depends on C++ names and on inlined library code.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <mutex>
#include <thread>

static std::mutex mutex;
static volatile int counter;

namespace storage
{
// Only its demangled name identifies this wait as a lock.
[[gnu::noipa]] void lock_contended()
{
	int word = 0;
	const timespec timeout = { 0, 500'000'000 };
	syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &timeout);
	counter = 1;
}
} // namespace storage

[[gnu::always_inline]] static inline void update_counter()
{
	std::lock_guard guard(mutex); // inner line
	counter = 2;
}

[[gnu::noipa]] static void handle_request()
{
	update_counter(); // outer line
	counter = 3;
}

int main()
{
	mutex.lock();
	std::thread thread(handle_request);
	// glibc sets the lock word to 2 just before a thread blocks on the mutex.
	while (__atomic_load_n(&mutex.native_handle()->__data.__lock, __ATOMIC_RELAXED) != 2)
		usleep(1000);
	storage::lock_contended();
	mutex.unlock();
	thread.join();
}
