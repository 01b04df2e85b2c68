#include "daemon/arch/x86_64/tlb.h"

#include <cpuid.h>
#include <string.h>

#define AMD_FEATURES_LEAF 0x80000008
#define INVLPGB_BIT (1 << 3)
#define HYPERVISOR_LEAF 0x40000000

bool tlb_has_untraced_flushes(void)
{
	unsigned int eax, ebx, ecx, edx, vendor[3];
	if (__get_cpuid(AMD_FEATURES_LEAF, &eax, &ebx, &ecx, &edx) && ebx & INVLPGB_BIT)
		return true;
	__cpuid(HYPERVISOR_LEAF, eax, vendor[0], vendor[1], vendor[2]);
	return memcmp(vendor, "Microsoft Hv", sizeof(vendor)) == 0 ||
	       memcmp(vendor, "XenVMMXenVMM", sizeof(vendor)) == 0;
}
