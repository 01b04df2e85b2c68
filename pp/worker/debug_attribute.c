#include "pp/worker/debug_attribute.h"

const char *debug_get_string_attribute(Dwarf_Die *entry, unsigned int attribute)
{
	Dwarf_Attribute found;
	return dwarf_formstring(dwarf_attr_integrate(entry, attribute, &found));
}

uint64_t debug_get_number_attribute(Dwarf_Die *entry, unsigned int attribute)
{
	Dwarf_Attribute found;
	Dwarf_Word value;
	return dwarf_attr(entry, attribute, &found) && dwarf_formudata(&found, &value) == 0 ? value
											    : 0;
}
