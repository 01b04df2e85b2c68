/*
 * The structure offsets and variable addresses of one JVM. Nearly all come from the VMStructs
 * tables that HotSpot exports for its serviceability agent; the remaining variables come from
 * libjvm's symbol table.
 */
#ifndef HOTSPOT_LAYOUT_H
#define HOTSPOT_LAYOUT_H
#include "daemon/runtime/binary.h"
#include "libutil/error.h"

#define HOTSPOT_VERSION_MIN 8
#define HOTSPOT_VERSION_MAX 25

/* Maximum size of a JVM structure that is copied in full. */
#define HOTSPOT_STRUCT_SIZE_MAX 512

/*
 * Each row has the enumerator, the width in bytes (0 if only the offset or the size is used),
 * whether the field is required, and its names in the supported releases. A name without "::"
 * denotes the size of that type.
 */
#define HOTSPOT_FIELDS(ROW)                                                                        \
	ROW(VM_RELEASE, 8, true, "Abstract_VM_Version::_s_vm_release")                             \
	ROW(VM_INTERPRETER, 8, true, "AbstractInterpreter::_code")                                 \
	ROW(VM_CALL_RETURN, 8, true, "StubRoutines::_call_stub_return_address")                    \
	ROW(VM_CODE_HEAP, 8, false, "CodeCache::_heap")                                            \
	ROW(VM_CODE_HEAPS, 8, false, "CodeCache::_heaps")                                          \
	ROW(VM_HEAP, 8, true, "Universe::_collectedHeap")                                          \
	ROW(VM_COUNTERS, 8, true, "PerfMemory::_start")                                            \
	ROW(VM_COUNTERS_END, 8, true, "PerfMemory::_top")                                          \
	ROW(VM_LOADERS, 8, true, "ClassLoaderDataGraph::_head")                                    \
	ROW(VM_THREAD_COUNT, 4, true, "Threads::_number_of_threads")                               \
	ROW(VM_FIRST_THREAD, 8, false, "Threads::_thread_list")                                    \
	ROW(VM_THREADS, 8, false, "ThreadsSMRSupport::_java_thread_list")                          \
	ROW(VM_OOP_BASE, 8, false, "Universe::_narrow_oop._base",                                  \
	    "CompressedOops::_narrow_oop._base", "CompressedOops::_base")                          \
	ROW(VM_OOP_SHIFT, 4, false, "Universe::_narrow_oop._shift",                                \
	    "CompressedOops::_narrow_oop._shift", "CompressedOops::_shift")                        \
	ROW(HEAP_COLLECTIONS, 4, true, "CollectedHeap::_total_collections")                        \
	ROW(ARRAY_LENGTH, 4, true, "GenericGrowableArray::_len", "GrowableArrayBase::_len")        \
	ROW(ARRAY_DATA, 8, true, "GrowableArray<int>::_data")                                      \
	ROW(CODE_HEAP_MEMORY, 0, true, "CodeHeap::_memory")                                        \
	ROW(CODE_HEAP_SEGMAP, 0, true, "CodeHeap::_segmap")                                        \
	ROW(CODE_HEAP_SHIFT, 4, true, "CodeHeap::_log2_segment_size")                              \
	ROW(SPACE_START, 8, true, "VirtualSpace::_low_boundary")                                   \
	ROW(SPACE_END, 8, true, "VirtualSpace::_high_boundary")                                    \
	ROW(SIZEOF_BLOCK, 0, true, "HeapBlock")                                                    \
	ROW(BLOCK_USED, 1, true, "HeapBlock::Header::_used")                                       \
	ROW(BLOB_NAME, 8, true, "CodeBlob::_name")                                                 \
	ROW(BLOB_SIZE, 4, true, "CodeBlob::_size")                                                 \
	ROW(BLOB_FRAME_SIZE, 4, true, "CodeBlob::_frame_size")                                     \
	ROW(BLOB_FRAME_COMPLETE, 4, true, "CodeBlob::_frame_complete_offset")                      \
	ROW(BLOB_CODE, 4, true, "CodeBlob::_code_offset", "CodeBlob::_code_begin")                 \
	ROW(BLOB_DATA, 4, true, "CodeBlob::_data_offset")                                          \
	ROW(BLOB_MUTABLE, 8, false, "CodeBlob::_mutable_data")                                     \
	ROW(BLOB_RELOCATION_SIZE, 4, false, "CodeBlob::_relocation_size")                          \
	ROW(SIZEOF_NMETHOD, 0, true, "nmethod")                                                    \
	ROW(NMETHOD_METHOD, 8, true, "nmethod::_method", "CompiledMethod::_method")                \
	ROW(NMETHOD_ID, 4, true, "nmethod::_compile_id")                                           \
	ROW(NMETHOD_ENTRY, 2, true, "nmethod::_verified_entry_offset",                             \
	    "nmethod::_verified_entry_point")                                                      \
	ROW(NMETHOD_STUBS, 4, true, "nmethod::_stub_offset")                                       \
	ROW(NMETHOD_DEOPT, 4, true, "nmethod::_deoptimize_offset",                                 \
	    "CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset")              \
	ROW(NMETHOD_DEOPT_HANDLE, 4, false, "nmethod::_deoptimize_mh_offset",                      \
	    "CompiledMethod::_deopt_mh_handler_begin", "nmethod::_deopt_mh_handler_offset")        \
	ROW(NMETHOD_ORIGINAL_PC, 4, true, "nmethod::_orig_pc_offset")                              \
	ROW(NMETHOD_IMMUTABLE, 8, false, "nmethod::_immutable_data")                               \
	ROW(NMETHOD_PCS, 4, true, "nmethod::_scopes_pcs_offset")                                   \
	ROW(NMETHOD_DEPENDENCIES, 4, false, "nmethod::_dependencies_offset")                       \
	ROW(NMETHOD_SCOPES, 4, true, "nmethod::_scopes_data_offset",                               \
	    "CompiledMethod::_scopes_data_begin")                                                  \
	ROW(NMETHOD_METADATA, 4, false, "nmethod::_metadata_offset")                               \
	ROW(SIZEOF_PC_DESC, 0, true, "PcDesc")                                                     \
	ROW(PC_DESC_PC, 4, true, "PcDesc::_pc_offset")                                             \
	ROW(PC_DESC_SCOPE, 4, true, "PcDesc::_scope_decode_offset")                                \
	ROW(QUEUE_BUFFER, 8, true, "StubQueue::_stub_buffer")                                      \
	ROW(QUEUE_END, 4, true, "StubQueue::_queue_end")                                           \
	ROW(CODELET_SIZE, 4, true, "InterpreterCodelet::_size")                                    \
	ROW(CODELET_NAME, 8, true, "InterpreterCodelet::_description")                             \
	ROW(METHOD_CONST, 8, true, "Method::_constMethod")                                         \
	ROW(SIZEOF_CONST, 0, true, "ConstMethod")                                                  \
	ROW(CONST_POOL, 8, true, "ConstMethod::_constants")                                        \
	ROW(CONST_WORDS, 4, true, "ConstMethod::_constMethod_size")                                \
	ROW(CONST_FLAGS, 2, true, "ConstMethod::_flags", "ConstMethod::_flags._flags")             \
	ROW(CONST_CODE_SIZE, 2, true, "ConstMethod::_code_size")                                   \
	ROW(CONST_NAME, 2, true, "ConstMethod::_name_index")                                       \
	ROW(CONST_SIGNATURE, 2, false, "ConstMethod::_signature_index")                            \
	ROW(SIZEOF_POOL, 0, true, "ConstantPool")                                                  \
	ROW(POOL_LENGTH, 4, true, "ConstantPool::_length")                                         \
	ROW(POOL_CACHE, 8, true, "ConstantPool::_cache")                                           \
	ROW(POOL_CLASS, 8, true, "ConstantPool::_pool_holder")                                     \
	ROW(POOL_SOURCE, 2, false, "ConstantPool::_source_file_name_index")                        \
	ROW(CLASS_SOURCE, 2, false, "InstanceKlass::_source_file_name_index")                      \
	ROW(CLASS_NAME, 8, true, "Klass::_name")                                                   \
	ROW(CLASS_LOADER, 8, true, "Klass::_class_loader_data",                                    \
	    "InstanceKlass::_class_loader_data")                                                   \
	ROW(LOADER_NEXT, 8, true, "ClassLoaderData::_next")                                        \
	ROW(SYMBOL_LENGTH, 2, true, "Symbol::_length")                                             \
	ROW(SYMBOL_BODY, 0, true, "Symbol::_body")                                                 \
	ROW(THREADS_LENGTH, 4, false, "ThreadsList::_length")                                      \
	ROW(THREADS_DATA, 8, false, "ThreadsList::_threads")                                       \
	ROW(THREAD_NEXT, 8, false, "JavaThread::_next")                                            \
	ROW(THREAD_OS, 8, false, "JavaThread::_osthread", "Thread::_osthread")                     \
	ROW(THREAD_OBJECT, 8, false, "JavaThread::_threadObj")                                     \
	ROW(OS_THREAD_ID, 4, false, "OSThread::_thread_id")

/* Variables from the symbol table, which may have been stripped. */
#define HOTSPOT_VARIABLES(ROW)                                                                     \
	ROW(VM_STUBS, 8, false, "_ZN12StubCodeDesc5_listE")                                        \
	ROW(VM_LAST_ID, 4, false, "_ZN13CompileBroker15_compilation_idE")                          \
	ROW(VM_SWEPT, 4, false, "_ZN14NMethodSweeper28_total_nof_methods_reclaimedE")              \
	ROW(VM_SWEEPS, 4, false, "_ZN14NMethodSweeper11_traversalsE")                              \
	ROW(VM_MARKINGS, 4, false, "_ZN9CodeCache9_gc_epochE")                                     \
	ROW(VM_NAME_OFFSET, 4, false, "_ZN16java_lang_Thread12_name_offsetE")                      \
	ROW(VM_VALUE_OFFSET, 4, false, "_ZN16java_lang_String12value_offsetE",                     \
	    "_ZN16java_lang_String13_value_offsetE")                                               \
	ROW(VM_CODER_OFFSET, 4, false, "_ZN16java_lang_String12coder_offsetE",                     \
	    "_ZN16java_lang_String13_coder_offsetE")                                               \
	ROW(VM_EXACT_SCOPES, 1, false, "DebugNonSafepoints")                                       \
	ROW(VM_NARROW_OOPS, 1, false, "UseCompressedOops")                                         \
	ROW(VM_NARROW_CLASSES, 1, false, "UseCompressedClassPointers")                             \
	ROW(VM_COMPACT_HEADERS, 1, false, "UseCompactObjectHeaders")

#define HOTSPOT_ENUMERATE(name, ...) name,
enum hotspot_field {
	HOTSPOT_FIELDS(HOTSPOT_ENUMERATE) HOTSPOT_VARIABLES(HOTSPOT_ENUMERATE) HOTSPOT_FIELD_COUNT
};

struct hotspot_layout {
	struct process *process;
	unsigned int version; /* 8, 11, 17 and so on */
	struct {
		uint64_t offset; /* A field offset, a variable's address, or a type's size. */
		uint8_t width;
		bool is_present;
	} fields[HOTSPOT_FIELD_COUNT];
};

/* The exported variables that describe the tables. */
struct hotspot_exports {
	uint64_t fields, field_stride, field_type, field_name, field_type_string, field_is_static,
		field_offset, field_address;
	uint64_t types, type_stride, type_name, type_size;
};

/*
 * Read the exported variables of @binary, which is libjvm, into @exports. Returns 0, -EAGAIN while
 * the library is being loaded, or -ENOTSUP if a variable is missing.
 */
int hotspot_exports_read(const struct binary *binary, struct hotspot_exports *exports,
			 struct error *err);

/*
 * Fill the zeroed @layout from the VMStructs tables of @process. Returns 0, -ESRCH if the process
 * has exited, or -ENOTSUP for an unsupported release.
 */
int hotspot_layout_read(struct hotspot_layout *layout, struct process *process,
			const struct hotspot_exports *exports, struct error *err);

/* Add the variables from the symbol table of @binary, which is libjvm, to @layout. */
void hotspot_layout_add_symbols(struct hotspot_layout *layout, const struct binary *binary);

static inline bool hotspot_has_field(const struct hotspot_layout *layout, enum hotspot_field field)
{
	return layout->fields[field].is_present;
}

static inline uint64_t hotspot_get_offset(const struct hotspot_layout *layout,
					  enum hotspot_field field)
{
	return layout->fields[field].offset;
}

/*
 * Read @field of the structure at @address, or the variable @field if @address is 0. Returns 0 if
 * the field is absent or unreadable.
 */
uint64_t hotspot_read_field(const struct hotspot_layout *layout, uint64_t address,
			    enum hotspot_field field);

/*
 * Return @field from @copy, a local copy of @size bytes of a structure. Returns 0 if the field is
 * absent or out of bounds.
 */
uint64_t hotspot_extract_field(const struct hotspot_layout *layout, const void *copy, size_t size,
			       enum hotspot_field field);

#endif
