/* Spends its time in a comparator that is inlined into the standard library's sort. */
#include <algorithm>
#include <ctime>
#include <vector>

static volatile unsigned int divisor = 1009;

[[gnu::always_inline]] inline bool has_lower_remainder(unsigned int a, unsigned int b)
{
	return a % divisor < b % divisor;
}

[[gnu::noipa]] void sort_values(std::vector<unsigned int> &values)
{
	for (unsigned int &value : values)
		value = value * 1664525 + 1013904223 + (&value - values.data());
	std::sort(values.begin(), values.end(),
		  [](unsigned int a, unsigned int b) { return has_lower_remainder(a, b); });
}

int main()
{
	std::vector<unsigned int> values(100000);
	while (std::clock() < CLOCKS_PER_SEC / 2)
		sort_values(values);
}
