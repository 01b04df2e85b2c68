/* Runs a Python function in the calling process. It has an entry point for each host runtime. */
#include <Python.h>

void run_python(void);
void Java_Host_runPython(void *environment, void *class);
void *napi_register_module_v1(void *environment, void *exports);
int napi_create_function(void *environment, const char *name, size_t length,
			 void *(*callback)(void *, void *), void *data, void **result);

static const char definitions[] = "def python_inner():\n"
				  "    for _ in range(200000): pass\n"
				  "def python_outer(): python_inner()\n";

void run_python(void)
{
	if (!Py_IsInitialized()) {
		Py_InitializeEx(0);
		PyRun_SimpleString(definitions);
	}
	if (PyRun_SimpleString("python_outer()") < 0)
		abort();
}

void Java_Host_runPython([[maybe_unused]] void *environment, [[maybe_unused]] void *class)
{
	run_python();
}

static void *call_from_node([[maybe_unused]] void *environment, [[maybe_unused]] void *arguments)
{
	run_python();
	return NULL;
}

/* This symbol exists only when the host is Node. */
#pragma weak napi_create_function

void *napi_register_module_v1(void *environment, void *exports)
{
	napi_create_function(environment, "runPython", SIZE_MAX, call_from_node, NULL, &exports);
	return exports;
}
