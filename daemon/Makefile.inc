noinst_LIBRARIES += daemon/libdaemon.a
daemon_libdaemon_a_SOURCES = \
	daemon/bpf/arrays.h \
	daemon/bpf/blocked_samples.h \
	daemon/bpf/callee_saved.h \
	daemon/bpf/capture.h \
	daemon/bpf/environment_hook.h \
	daemon/bpf/environment_kernel.h \
	daemon/bpf/environment_native.h \
	daemon/bpf/environment_sample.h \
	daemon/bpf/file.h \
	daemon/bpf/fingerprint.h \
	daemon/bpf/hook_capture.h \
	daemon/bpf/hook_shared.h \
	daemon/bpf/hook_target.h \
	daemon/bpf/kernel_text.h \
	daemon/bpf/malloc_calls.h \
	daemon/bpf/malloc_shared.h \
	daemon/bpf/memory_capture.h \
	daemon/bpf/memory_output.h \
	daemon/bpf/memory_process.h \
	daemon/bpf/memory_shared.h \
	daemon/bpf/oom_hooks.h \
	daemon/bpf/page_fault.h \
	daemon/bpf/page_hooks.h \
	daemon/bpf/page_sampling.h \
	daemon/bpf/program.h \
	daemon/bpf/scratch.h \
	daemon/bpf/shared.h \
	daemon/bpf/task.h \
	daemon/bpf/tls.h \
	daemon/bpf/unmap_hooks.h \
	daemon/bpf/user_stack.h \
	daemon/bpf/wait_hooks.h \
	daemon/bpf/wait_object.h \
	daemon/bpf/wait_sampling.h \
	daemon/bpf/wait_thread.h \
	daemon/ipc/broker_protocol.h \
	daemon/ipc/channel.c daemon/ipc/channel.h \
	daemon/ipc/event.h \
	daemon/ipc/hook_maps.h \
	daemon/ipc/kernel_info.h \
	daemon/ipc/perf_event_set.c daemon/ipc/perf_event_set.h \
	daemon/ipc/program_symbols.h \
	daemon/ipc/recorder_setup.h \
	daemon/ipc/ring_sources.h \
	daemon/ipc/runtime_list.h \
	daemon/ipc/status.c daemon/ipc/status.h \
	daemon/supervisor/bpf_objects.c daemon/supervisor/bpf_objects.h \
	daemon/supervisor/broker.c daemon/supervisor/broker.h \
	daemon/supervisor/clients.c daemon/supervisor/clients.h \
	daemon/supervisor/clock_periods.c daemon/supervisor/clock_periods.h \
	daemon/supervisor/command.c daemon/supervisor/command.h \
	daemon/supervisor/cpus.c daemon/supervisor/cpus.h \
	daemon/supervisor/event_spec.h \
	daemon/supervisor/events.c daemon/supervisor/events.h \
	daemon/supervisor/events_pfm.c daemon/supervisor/events_pfm.h \
	daemon/supervisor/hooks.c daemon/supervisor/hooks.h \
	daemon/supervisor/indexer.c daemon/supervisor/indexer.h \
	daemon/supervisor/kernel_setup.c daemon/supervisor/kernel_setup.h \
	daemon/supervisor/kernel_version.c daemon/supervisor/kernel_version.h \
	daemon/supervisor/loader.c daemon/supervisor/loader.h \
	daemon/supervisor/log.c daemon/supervisor/log.h \
	daemon/supervisor/malloc_probes.c daemon/supervisor/malloc_probes.h \
	daemon/supervisor/malloc_program.c daemon/supervisor/malloc_program.h \
	daemon/supervisor/malloc_requests.c daemon/supervisor/malloc_requests.h \
	daemon/supervisor/options.c daemon/supervisor/options.h \
	daemon/supervisor/owned_file.c daemon/supervisor/owned_file.h \
	daemon/supervisor/perf_events.c daemon/supervisor/perf_events.h \
	daemon/supervisor/perf_events_errors.c \
	daemon/supervisor/perf_events_hotplug.c \
	daemon/supervisor/perf_events_private.h \
	daemon/supervisor/perf_events_rings.c \
	daemon/supervisor/perf_events_timers.c \
	daemon/supervisor/priority.c daemon/supervisor/priority.h \
	daemon/supervisor/program_list.c daemon/supervisor/program_list.h \
	daemon/supervisor/recorder_monitor.c daemon/supervisor/recorder_monitor.h \
	daemon/supervisor/recording.c daemon/supervisor/recording.h \
	daemon/supervisor/recording_hooks.c daemon/supervisor/recording_hooks.h \
	daemon/supervisor/recording_malloc.c daemon/supervisor/recording_malloc.h \
	daemon/supervisor/recording_state.h \
	daemon/supervisor/requests.c daemon/supervisor/requests.h \
	daemon/supervisor/reset.c daemon/supervisor/reset.h \
	daemon/supervisor/status_history.c daemon/supervisor/status_history.h \
	daemon/supervisor/status_report.c daemon/supervisor/status_report.h \
	daemon/supervisor/store_access.c daemon/supervisor/store_access.h \
	daemon/supervisor/store_check.c daemon/supervisor/store_check.h \
	daemon/supervisor/store_recovery.c daemon/supervisor/store_recovery.h \
	daemon/supervisor/store_setup.c daemon/supervisor/store_setup.h \
	daemon/supervisor/supervisor.c daemon/supervisor/supervisor.h \
	daemon/supervisor/supervisor_private.h \
	daemon/supervisor/uprobe_events.c daemon/supervisor/uprobe_events.h \
	daemon/supervisor/usercopy.c daemon/supervisor/usercopy.h \
	daemon/target/access.c daemon/target/access.h \
	daemon/target/broker_client.c daemon/target/broker_client.h \
	daemon/target/container_metadata.c daemon/target/container_metadata.h \
	daemon/target/container_monitor.c daemon/target/container_monitor.h \
	daemon/target/containers.c daemon/target/containers.h \
	daemon/target/followed_entries.c daemon/target/followed_entries.h \
	daemon/target/image.c daemon/target/image.h \
	daemon/target/interpreters.c daemon/target/interpreters.h \
	daemon/target/invocation.c daemon/target/invocation.h \
	daemon/target/invocation_state.h \
	daemon/target/kernel.c daemon/target/kernel.h \
	daemon/target/kernel_modules.c daemon/target/kernel_modules.h \
	daemon/target/mapped_image.c daemon/target/mapped_image.h \
	daemon/target/mappings.c daemon/target/mappings.h \
	daemon/target/overlay.c daemon/target/overlay.h \
	daemon/target/process.c daemon/target/process.h \
	daemon/target/process_table.c daemon/target/process_table.h \
	daemon/target/process_table_state.h \
	daemon/target/sample.c daemon/target/sample.h \
	daemon/target/scheduler.c daemon/target/scheduler.h \
	daemon/target/script.c daemon/target/script.h \
	daemon/target/segment_output.c daemon/target/segment_output.h \
	daemon/target/task_labels.c daemon/target/task_labels.h \
	daemon/recorder/allocators.c daemon/recorder/allocators.h \
	daemon/recorder/cgroup_scan.c daemon/recorder/cgroup_scan.h \
	daemon/recorder/clock_monitor.c daemon/recorder/clock_monitor.h \
	daemon/recorder/committer.c daemon/recorder/committer.h \
	daemon/recorder/count_audit.c daemon/recorder/count_audit.h \
	daemon/recorder/deferred_samples.c daemon/recorder/deferred_samples.h \
	daemon/recorder/descriptors.c daemon/recorder/descriptors.h \
	daemon/recorder/detached.c daemon/recorder/detached.h \
	daemon/recorder/drain.c daemon/recorder/drain.h \
	daemon/recorder/event_loop.h \
	daemon/recorder/followed.c daemon/recorder/followed.h \
	daemon/recorder/hook_processor.c daemon/recorder/hook_processor.h \
	daemon/recorder/hook_ring.c daemon/recorder/hook_ring.h \
	daemon/recorder/hook_stacks.c daemon/recorder/hook_stacks.h \
	daemon/recorder/index_audit.c daemon/recorder/index_audit.h \
	daemon/recorder/malloc_targets.c daemon/recorder/malloc_targets.h \
	daemon/recorder/live_samples.c daemon/recorder/live_samples.h \
	daemon/recorder/memory_events.c daemon/recorder/memory_events.h \
	daemon/recorder/memory_state.h \
	daemon/recorder/memory_tracker.c daemon/recorder/memory_tracker.h \
	daemon/recorder/multiplexing.c daemon/recorder/multiplexing.h \
	daemon/recorder/page_audit.c daemon/recorder/page_audit.h \
	daemon/recorder/page_check.c daemon/recorder/page_check.h \
	daemon/recorder/preview_sender.c daemon/recorder/preview_sender.h \
	daemon/recorder/recorder.c daemon/recorder/recorder.h \
	daemon/recorder/remote_capture.c daemon/recorder/remote_capture.h \
	daemon/recorder/retained_stacks.c daemon/recorder/retained_stacks.h \
	daemon/recorder/ring.c daemon/recorder/ring.h \
	daemon/recorder/ringbuf.c daemon/recorder/ringbuf.h \
	daemon/recorder/sample_processor.c daemon/recorder/sample_processor.h \
	daemon/recorder/segments.c daemon/recorder/segments.h \
	daemon/recorder/startup.c daemon/recorder/startup.h \
	daemon/recorder/steal_time.c daemon/recorder/steal_time.h \
	daemon/recorder/subsampler.c daemon/recorder/subsampler.h \
	daemon/recorder/task_times.c daemon/recorder/task_times.h \
	daemon/recorder/unsampled.c daemon/recorder/unsampled.h \
	daemon/recorder/usage_monitor.c daemon/recorder/usage_monitor.h \
	daemon/recorder/wait_processor.c daemon/recorder/wait_processor.h \
	daemon/recorder/wait_sweep.c daemon/recorder/wait_sweep.h \
	daemon/recorder/watchdog.c daemon/recorder/watchdog.h
DAEMON_LIBS = daemon/libdaemon.a $(DB_LIBS) -lbpf -lpopt -ljson-c

bin_PROGRAMS += bin/sysprofd
bin_sysprofd_SOURCES = daemon/main.c
bin_sysprofd_LDADD = $(DAEMON_LIBS)

# The BPF programs that the loader embeds. It requires the stack capture program to be first.
BPF_FILES = daemon/bpf/stack_capture.bpf.c
BPF_RUNTIME_FILES = $(filter daemon/runtime/%,$(BPF_FILES))
# usercopy.c, hooks.c and malloc_program.c load the others.
BPF_ALL_FILES = $(BPF_FILES) daemon/bpf/kernel_text.bpf.c daemon/bpf/hooks.bpf.c \
	daemon/bpf/malloc.bpf.c
# A runtime's program is built for each of the three environments of daemon/bpf/program.h.
BPF_OBJECTS = $(BPF_ALL_FILES:.c=.o) $(BPF_RUNTIME_FILES:.bpf.c=_hook.bpf.o)
NATIVE_PROGRAM_OBJECTS = $(BPF_RUNTIME_FILES:.bpf.c=.native.o)
daemon_libdaemon_a_LIBADD = $(NATIVE_PROGRAM_OBJECTS)
daemon_libdaemon_a_DEPENDENCIES = $(NATIVE_PROGRAM_OBJECTS)
get_bpf_name = $(basename $(basename $(notdir $1)))
# Later instruction sets have atomic operations that Linux 5.10 rejects. libbpf's
# BPF_CORE_READ() declares an uninitialized const variable for a const field.
BPF_CFLAGS = -target bpf -mcpu=v1 -std=gnu23 -O2 -g -DCAPTURE_PROGRAM -I$(srcdir) \
	-idirafter /usr/include/$(MULTIARCH) -Wall -Wextra -Wno-unused-parameter \
	-Wno-default-const-init-var-unsafe $(WERROR)
EXTRA_DIST += $(BPF_ALL_FILES)
BUILT_SOURCES += daemon/bpf/objects.h
CLEANFILES += daemon/bpf/objects.h $(BPF_OBJECTS) $(NATIVE_PROGRAM_OBJECTS)
BPF_INCLUDED_FILES = $(wildcard $(addprefix $(srcdir)/,libdb/format/wait_kinds.h daemon/bpf/*.h \
	daemon/runtime/*/*_shared.h daemon/runtime/*/*_digest.h))

%.bpf.o: %.bpf.c $(BPF_INCLUDED_FILES)
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(CLANG) $(BPF_CFLAGS) -c -o $@ $<

%_hook.bpf.o: %.bpf.c $(BPF_INCLUDED_FILES)
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(CLANG) $(BPF_CFLAGS) -DPROGRAM_FOR_HOOKS -c -o $@ $<

# BPF has no rules for alignment or aliasing, and only clang knows `#pragma unroll`.
%.native.o: %.bpf.c $(BPF_INCLUDED_FILES)
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(COMPILE) -DCAPTURE_PROGRAM -DPROGRAM_FUNCTION=$(notdir $*)_run_program \
		-fno-strict-aliasing -fno-sanitize=alignment -Wno-unknown-pragmas \
		-Wno-unused-parameter -c -o $@ $<

# The checksums are for ccache, which does not notice a change in a file that #embed reads.
daemon/bpf/objects.h: $(BPF_OBJECTS) Makefile
	$(AM_V_GEN){ echo '#define BPF_OBJECTS(ROW)' \
			$(foreach source,$(BPF_FILES),'ROW($(call get_bpf_name,$(source)))'); \
		echo '#define BPF_RUNTIMES(ROW)' \
			$(foreach source,$(BPF_RUNTIME_FILES),'ROW($(call get_bpf_name,$(source)))'); \
		cksum $(BPF_OBJECTS) | sed 's|^|// |'; \
		printf 'alignas(8) static const unsigned char %s_object[] = {\n#embed <%s>\n};\n' \
			$(foreach object,$(BPF_OBJECTS),$(call get_bpf_name,$(object)) $(object)); } >$@

dist_man_MANS += doc/sysprofd.1

noinst_PROGRAMS += bin/test-many-cpus
bin_test_many_cpus_SOURCES = daemon/main.c tests/unit/many_cpus.c
bin_test_many_cpus_LDFLAGS = -Wl,--wrap=recorder_main,--wrap=poll
bin_test_many_cpus_LDADD = $(DAEMON_LIBS)

noinst_PROGRAMS += bin/test-nmi-events
bin_test_nmi_events_SOURCES = daemon/main.c tests/unit/nmi_events.c
bin_test_nmi_events_LDFLAGS = -Wl,--wrap=event_open_fd
bin_test_nmi_events_LDADD = $(DAEMON_LIBS)

noinst_PROGRAMS += bin/test-simulated-pmu
bin_test_simulated_pmu_SOURCES = daemon/main.c tests/unit/simulated_pmu.c
bin_test_simulated_pmu_LDFLAGS = -Wl,--wrap=syscall,--wrap=perf_events_read_values
bin_test_simulated_pmu_LDADD = $(DAEMON_LIBS)

check_PROGRAMS += tests/unit/clock_periods tests/unit/multiplexing tests/unit/unsampled
tests_unit_clock_periods_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS) -lm
tests_unit_multiplexing_SOURCES = tests/unit/multiplexing.c tests/unit/replay.c
tests_unit_multiplexing_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_unsampled_SOURCES = tests/unit/unsampled.c tests/unit/replay.c
tests_unit_unsampled_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)

check_PROGRAMS += tests/unit/drain tests/unit/events tests/fuzz/daemon_text tests/fuzz/ring_records
tests_unit_drain_SOURCES = tests/unit/drain.c tests/unit/replay.c tests/unit/replay.h
tests_unit_drain_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/page_sampling tests/unit/wait_sampling tests/fuzz/hook_records
tests_unit_page_sampling_LDADD = $(UNIT_LIBS) -lm
tests_unit_wait_sampling_LDADD = $(UNIT_LIBS) -lm
tests_fuzz_hook_records_SOURCES = tests/fuzz/hook_records.c tests/unit/replay.c
tests_fuzz_hook_records_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
check_PROGRAMS += tests/unit/clock_monitor tests/unit/identity tests/unit/missing_samples
tests_unit_clock_monitor_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_identity_SOURCES = tests/unit/identity.c tests/unit/replay.c
tests_unit_identity_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_missing_samples_SOURCES = tests/unit/missing_samples.c tests/unit/replay.c
tests_unit_missing_samples_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/script tests/unit/task_labels tests/fuzz/service_names
tests_unit_script_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_task_labels_SOURCES = tests/unit/task_labels.c tests/unit/replay.c
tests_unit_task_labels_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_fuzz_service_names_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
check_PROGRAMS += tests/unit/live_samples tests/unit/memory_tracker
tests_unit_live_samples_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS) -lm
tests_unit_memory_tracker_SOURCES = tests/unit/memory_tracker.c tests/unit/replay.c
tests_unit_memory_tracker_LDFLAGS = -Wl,--wrap=pthread_tryjoin_np
tests_unit_memory_tracker_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/malloc_calls tests/unit/probe_sites tests/fuzz/allocators
tests_unit_malloc_calls_LDADD = $(UNIT_LIBS)
tests_unit_probe_sites_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_fuzz_allocators_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
check_PROGRAMS += tests/unit/overload
tests_unit_overload_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/recovery
tests_unit_recovery_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/retention
tests_unit_retention_SOURCES = tests/unit/retention.c tests/unit/scratch_dir.h
tests_unit_retention_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/priority
tests_unit_priority_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_unit_events_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
check_PROGRAMS += tests/unit/usercopy tests/fuzz/usercopy
tests_unit_usercopy_LDADD = $(DAEMON_LIBS) $(UNIT_LIBS)
tests_fuzz_usercopy_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
EXTRA_DIST += tests/unit/hybrid-pmus
tests_fuzz_daemon_text_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)
tests_fuzz_ring_records_SOURCES = tests/fuzz/ring_records.c tests/unit/replay.c
tests_fuzz_ring_records_LDADD = $(FUZZ_LIBS) $(DAEMON_LIBS)

include $(srcdir)/daemon/arch/Makefile.inc
include $(srcdir)/daemon/unwind/Makefile.inc
include $(srcdir)/daemon/runtime/Makefile.inc
