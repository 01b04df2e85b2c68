// Calls each allocation function once. A case named live_* keeps a block of SIZE bytes, and one
// named freed_* allocates and frees such a block.
#include <csetjmp>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <malloc.h>
#include <new>
#include <pthread.h>

extern "C" {
[[gnu::weak]] void *mallocx(size_t size, int flags);
[[gnu::weak]] void *rallocx(void *block, size_t size, int flags);
[[gnu::weak]] void dallocx(void *block, int flags);
[[gnu::weak]] void sdallocx(void *block, size_t size, int flags);
}

constexpr std::align_val_t ALIGNMENT{ 256 };
static volatile size_t excessive_size = SIZE_MAX / 4;
static size_t size;
static void *volatile block;
static void *volatile null_pointer;
static jmp_buf jump_buffer;

[[gnu::noipa]] static void *create_block(size_t block_size)
{
	return block = malloc(block_size);
}

#define CASE(name, ...)                                                                            \
	extern "C" [[gnu::noipa]] void name()                                                      \
	{                                                                                          \
		__VA_ARGS__;                                                                       \
		asm volatile("");                                                                  \
	}

// clang-format off
CASE(live_malloc, block = malloc(size))
CASE(live_calloc, block = calloc(size / 8, 8))
CASE(live_realloc_null, block = realloc(null_pointer, size))
CASE(live_realloc_grown, block = realloc(block, size))
CASE(live_realloc_shrunk, block = realloc(block, size))
CASE(live_reallocarray, block = reallocarray(block, size / 8, 8))
CASE(live_realloc_failed, create_block(size); if (realloc(block, excessive_size)) abort())
CASE(live_memalign, block = memalign(256, size))
CASE(live_memalign_small, block = memalign(8, size))
CASE(live_aligned_alloc, block = aligned_alloc(8, size))
CASE(live_posix_memalign, void *result; if (posix_memalign(&result, 256, size)) abort())
CASE(live_posix_memalign_small, void *result; if (posix_memalign(&result, 8, size)) abort())
CASE(live_valloc, block = valloc(size))
CASE(live_new, block = operator new(size))
CASE(live_new_array, block = operator new[](size))
CASE(live_new_nothrow, block = operator new(size, std::nothrow))
CASE(live_new_aligned, block = operator new(size, ALIGNMENT))
CASE(live_after_exception,
	 try { block = operator new(excessive_size); } catch (std::bad_alloc &) { create_block(size); })
CASE(live_after_longjmp, std::set_new_handler([] { longjmp(jump_buffer, 1); });
	 if (!setjmp(jump_buffer)) block = operator new(excessive_size);
	 std::set_new_handler(nullptr); create_block(size))
CASE(live_mallocx, block = mallocx(size, 0))
CASE(live_rallocx, block = rallocx(block, size, 0))

CASE(freed_free, free(create_block(size)))
CASE(freed_realloc_zero, block = realloc(create_block(size), 0))
CASE(freed_by_other_thread, create_block(size))
CASE(freed_delete, operator delete(block = operator new(size)))
CASE(freed_delete_sized, operator delete(block = operator new(size), size))
CASE(freed_delete_array, operator delete[](block = operator new[](size), size))
CASE(freed_delete_aligned, operator delete(block = operator new(size, ALIGNMENT), size, ALIGNMENT))
CASE(freed_dallocx, dallocx(create_block(size), 0))
CASE(freed_sdallocx, sdallocx(create_block(size), size, 0))

CASE(resized_small, create_block(16))
CASE(resized_large, create_block(2 * size))
CASE(failed, void *result = block; block = malloc(excessive_size);
	 block = calloc(excessive_size, 16); if (!posix_memalign(&result, 3, size)) abort())
// clang-format on

static void run_cases()
{
	for (auto run_case : { live_malloc,
			       live_calloc,
			       live_realloc_null,
			       resized_small,
			       live_realloc_grown,
			       resized_large,
			       live_realloc_shrunk,
			       resized_small,
			       live_reallocarray,
			       live_realloc_failed,
			       live_memalign,
			       live_memalign_small,
			       live_aligned_alloc,
			       live_posix_memalign,
			       live_posix_memalign_small,
			       live_valloc,
			       live_new,
			       live_new_array,
			       live_new_nothrow,
			       live_new_aligned,
			       failed,
			       live_after_exception,
			       live_after_longjmp,
			       freed_free,
			       freed_realloc_zero,
			       freed_delete,
			       freed_delete_sized,
			       freed_delete_array,
			       freed_delete_aligned })
		run_case();
	if (mallocx)
		for (auto run_case :
		     { live_mallocx, resized_small, live_rallocx, freed_dallocx, freed_sdallocx })
			run_case();
	freed_by_other_thread();
	pthread_t thread;
	pthread_create(
		&thread, nullptr,
		[](void *) -> void * {
			free(block);
			return nullptr;
		},
		nullptr);
	pthread_join(thread, nullptr);
}

// Each argument is a SIZE, which must be a multiple of 256.
int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		size = atol(argv[i]);
		run_cases();
	}
}
