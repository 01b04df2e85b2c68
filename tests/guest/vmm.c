/*
 * vmm MILLISECONDS ADDRESS: run a KVM guest for about that much CPU time, and print the guest_time
 * of /proc/self/stat. The guest spins in the page of the hexadecimal ADDRESS, in 64-bit mode.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/time.h>

#define STAT_GUEST_TIME 43
#define CPUID_MAX 256
#define PAGE_SIZE 4096
#define PAGE_TABLE_LEVELS 4
#define PAGE_PRESENT_WRITABLE 3
#define CR0_PROTECTION_AND_PAGING 0x80000001
#define CR4_PAE 0x20
#define EFER_LONG_MODE 0x500

/* Physical memory: a page table for each level, then a page of code. */
struct guest_memory {
	uint64_t page_tables[PAGE_TABLE_LEVELS][PAGE_SIZE / 8];
	uint8_t code[PAGE_SIZE];
};

static int check_result(int result, const char *operation)
{
	if (result < 0)
		err(1, "%s failed", operation);
	return result;
}

#define CHECKED_IOCTL(fd, request, argument) check_result(ioctl(fd, request, argument), #request)

/* Map every virtual page to the code, which is an endless loop at offset 0. */
static void add_memory(int vm)
{
	alignas(PAGE_SIZE) static struct guest_memory memory;
	for (size_t level = 0; level < PAGE_TABLE_LEVELS; level++)
		for (size_t i = 0; i < PAGE_SIZE / 8; i++)
			memory.page_tables[level][i] =
				(level + 1) * PAGE_SIZE + PAGE_PRESENT_WRITABLE;
	static const uint8_t jump_to_self[] = { 0xeb, 0xfe };
	memcpy(memory.code, jump_to_self, sizeof(jump_to_self));
	struct kvm_userspace_memory_region region = { .memory_size = sizeof(memory),
						      .userspace_addr = (uintptr_t)&memory };
	CHECKED_IOCTL(vm, KVM_SET_USER_MEMORY_REGION, &region);
}

/* KVM allows 64-bit mode only if the CPUID of @vcpu has it. */
static void set_cpuid(int kvm, int vcpu)
{
	static union {
		struct kvm_cpuid2 list;
		char bytes[sizeof(struct kvm_cpuid2) + CPUID_MAX * sizeof(struct kvm_cpuid_entry2)];
	} cpuid = { .list.nent = CPUID_MAX };
	CHECKED_IOCTL(kvm, KVM_GET_SUPPORTED_CPUID, &cpuid);
	CHECKED_IOCTL(vcpu, KVM_SET_CPUID2, &cpuid);
}

static void set_registers(int vcpu, uint64_t address)
{
	struct kvm_sregs special;
	CHECKED_IOCTL(vcpu, KVM_GET_SREGS, &special);
	special.cr0 |= CR0_PROTECTION_AND_PAGING;
	special.cr4 |= CR4_PAE;
	special.efer |= EFER_LONG_MODE;
	special.cs.base = 0;
	special.cs.l = 1;
	CHECKED_IOCTL(vcpu, KVM_SET_SREGS, &special);
	struct kvm_regs regs = { .rip = address & -PAGE_SIZE, .rflags = 2 };
	CHECKED_IOCTL(vcpu, KVM_SET_REGS, &regs);
}

static void ignore_signal(int)
{
}

__attribute__((noinline)) static void run_vcpu(int vcpu, long milliseconds)
{
	struct timeval duration = { milliseconds / 1000, milliseconds % 1000 * 1000 };
	sigaction(SIGPROF, &(struct sigaction){ .sa_handler = ignore_signal }, NULL);
	setitimer(ITIMER_PROF, &(struct itimerval){ duration, duration }, NULL);
	if (ioctl(vcpu, KVM_RUN, 0) == 0 || errno != EINTR)
		err(1, "the guest stopped before the timer expired");
}

static void print_guest_time(void)
{
	char field[64];
	FILE *stat = fopen("/proc/self/stat", "r");
	for (int i = 0; i < STAT_GUEST_TIME; i++)
		if (!stat || fscanf(stat, "%63s", field) != 1)
			errx(1, "cannot read field %d of /proc/self/stat", i + 1);
	fclose(stat);
	puts(field);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: vmm MILLISECONDS ADDRESS");
	int kvm = check_result(open("/dev/kvm", O_RDWR), "open /dev/kvm");
	int vm = CHECKED_IOCTL(kvm, KVM_CREATE_VM, 0);
	add_memory(vm);
	int vcpu = CHECKED_IOCTL(vm, KVM_CREATE_VCPU, 0);
	set_cpuid(kvm, vcpu);
	set_registers(vcpu, strtoull(argv[2], NULL, 16));
	run_vcpu(vcpu, atol(argv[1]));
	print_guest_time();
	return 0;
}
