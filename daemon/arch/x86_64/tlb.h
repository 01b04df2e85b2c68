/* How the kernel flushes the TLB on this machine. */
#ifndef TLB_H
#define TLB_H

/*
 * Return whether the kernel may flush a process's TLB entries without reaching the tracepoint
 * tlb_flush, by a broadcast instruction or a hypercall.
 */
bool tlb_has_untraced_flushes(void);

#endif
