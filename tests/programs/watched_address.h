/* The address that callee_saved_cfa.c makes the kernel write, and nmi_events.c watches. */
#define WATCHED_ADDRESS 0x200000000000UL
