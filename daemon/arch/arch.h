/* The registers and calling conventions of the architecture that the daemon is built for. */
#ifndef ARCH_H
#define ARCH_H

#if defined(__x86_64__)
#include "daemon/arch/x86_64/abi.h"
#include "daemon/arch/x86_64/registers.h"
#include "daemon/arch/x86_64/tlb.h"
#else
#error "daemon/arch has no directory for this architecture"
#endif

#endif
