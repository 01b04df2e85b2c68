/* Embeds libpython, and has its own copy of PyCode_Type because of a copy relocation. */
#include <Python.h>

int main(int argc, char **argv)
{
	return PyCode_Type.tp_basicsize ? Py_BytesMain(argc, argv) : 1;
}
