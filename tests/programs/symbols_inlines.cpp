// Uses templates, lambdas and a throw to produce deep inlining, long names and .cold sections.
#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace ledger
{
__attribute__((noinline)) long reconcile(std::vector<std::string> &names)
{
	std::map<std::string, long> totals;
	std::sort(names.begin(), names.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
	for (auto &name : names)
		if (++totals[name] > 1000)
			throw std::runtime_error(name);
	return totals.size();
}
} // namespace ledger

int main(int argc, char **argv)
{
	std::vector<std::string> names(argv, argv + argc);
	return ledger::reconcile(names) == 0;
}
