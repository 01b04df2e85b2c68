#include "libpp/formats/decimal.h"

#include <math.h>

#include "libpp/formats/cells.h"

void decimal_append_scaled(struct buffer *out, uint64_t scaled, size_t decimal_count)
{
	char fraction[DECIMAL_PLACES_MAX + 1] = ".";
	for (size_t i = decimal_count; i > 0; i--, scaled /= 10)
		fraction[i] = '0' + scaled % 10;
	cells_add_number(out, scaled, 0);
	buffer_add(out, fraction, decimal_count + 1);
}

void decimal_append_double(struct buffer *out, double number, size_t decimal_count)
{
	static const double scales[DECIMAL_PLACES_MAX + 1] = { 1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6 };
	double magnitude = fabs(number) * scales[decimal_count];
	if (magnitude >= 1e18)
		return buffer_printf(out, "%.0f", number);
	uint64_t scaled = ((uint64_t)(2 * magnitude) + 1) / 2;
	if (number < 0 && scaled)
		buffer_add_u8(out, '-');
	decimal_append_scaled(out, scaled, decimal_count);
}
