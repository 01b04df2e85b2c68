#include "libpp/explain/garbage_collection.h"

#include "libpp/model/wait_frames.h"
#include "libpp/query/canonical_name.h"

/* The entry points of each collector, in the syntax of wait_frames.h. */
static const char *const *const collector_functions = PATTERNS(
	/* HotSpot: System.gc(), the operations of the VM thread, and the workers of each collector.
	 */
	"JVM_GC", "VM_GC_*", "VM_G1*", "VM_GenCollect*", "VM_Serial*", "VM_ParallelGC*",
	"VM_ParallelCollect*", "VM_CollectForMetadataAllocation::*", "G1ConcurrentMarkThread::*",
	"G1ConcurrentRefineThread::*", "G1CM*", "G1FullGC*", "G1Evacuate*", "G1ParEvacuate*",
	"G1ParScanThreadState::*", "G1BatchedTask::*", "G1Rebuild*", "G1MergeHeapRoots*",
	"ScavengeRootsTask::*", "PSPromotionManager::*", "PSParallelCompact::*",
	"ParCompactionManager::*", "MarkFromRootsTask::*", "ZDriver*", "ZTask::*", "XDriver*",
	"XTask::*", "ShenandoahControlThread::*", "ShenandoahConcurrent*", "ShenandoahMark*",
	"ShenandoahEvacuationTask::*",
	/* V8 */
	"v8::internal::Heap::CollectGarbage", "v8::internal::Heap::PerformGarbageCollection",
	"v8::internal::Scavenger*", "v8::internal::MarkCompactCollector::*",
	"v8::internal::MinorMarkSweepCollector::*", "v8::internal::ConcurrentMarking::*",
	"v8::internal::IncrementalMarking::*", "v8::internal::Sweeper::*",
	"v8::internal::Evacuator::*", "v8::internal::PageEvacuationJob::*",
	"v8::internal::PointersUpdatingJob::*",
	/* Go */
	"runtime.gcBgMarkWorker", "runtime.gcAssistAlloc", "runtime.gcDrain*", "runtime.gcStart",
	"runtime.bgsweep",
	/* CPython and PyPy */
	"gc_collect_main", "gc_collect_region", "_PyGC_Collect", "pypy_g_IncrementalMiniMarkGC_*",
	/* Ruby */
	"garbage_collect", "gc_start", "gc_continue", "gc_marks*", "gc_sweep*", "gc_rest",
	/* OCaml */
	"caml_empty_minor_heap*", "caml_major_collection_slice", "major_collection_slice",
	"caml_garbage_collection");

static bool has_marked_function(struct attribution *attribution,
				const struct profile_sample *sample, const void *is_marked)
{
	for (uint32_t node = sample->node; node; node = attribution_get_caller(attribution, node))
		if (((const bool *)is_marked)[attribution_get_function(attribution, node)->id])
			return true;
	return false;
}

struct selection garbage_collection_select_samples(const struct selection *selection)
{
	struct attribution *attribution = selection->attribution;
	const struct profile *profile = attribution->profile;
	autofree bool *is_collector = calloc(profile->functions.count + 1, sizeof(*is_collector));
	attribution->context->is_out_of_memory |= !is_collector;
	if (!is_collector)
		return (struct selection){ .attribution = attribution };
	array_for_each(function, &profile->functions)
		is_collector[(*function)->id] =
			(*function)->image->info.kind == IMAGE_ELF &&
			wait_frames_match_name(
				collector_functions,
				canonical_name_get(*function,
						   attribution->context->options->load)) &&
			attribution_get_origin(attribution, *function) == ORIGIN_RUNTIME;
	return selection_filter(selection, has_marked_function, is_collector, true);
}
