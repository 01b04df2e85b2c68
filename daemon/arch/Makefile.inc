daemon_libdaemon_a_SOURCES += \
	daemon/arch/arch.h \
	daemon/arch/x86_64/abi.h \
	daemon/arch/x86_64/registers.c daemon/arch/x86_64/registers.h \
	daemon/arch/x86_64/tlb.c daemon/arch/x86_64/tlb.h \
	daemon/arch/x86_64/unwind/infer.c daemon/arch/x86_64/unwind/infer.h \
	daemon/arch/x86_64/unwind/instructions.c daemon/arch/x86_64/unwind/instructions.h \
	daemon/arch/x86_64/unwind/probe_sites.c \
	daemon/arch/x86_64/runtime/code_buffer.h \
	daemon/arch/x86_64/runtime/hotspot_control_flow.c \
	daemon/arch/x86_64/runtime/hotspot_frame_state.c \
	daemon/arch/x86_64/runtime/hotspot_unwind.c \
	daemon/arch/x86_64/runtime/jit_ticks.c \
	daemon/arch/x86_64/runtime/pypy_stack.c \
	daemon/arch/x86_64/runtime/ruby_machine_code.c \
	daemon/arch/x86_64/runtime/tls.c \
	daemon/arch/x86_64/runtime/v8_machine_code.c \
	daemon/arch/x86_64/runtime/yjit.c
