// A compiler workload with many instantiations of large standard library templates.
#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

template <int N> struct Key {
	int value;
	bool operator<(const Key &other) const
	{
		return value % (N + 2) < other.value % (N + 2);
	}
};

template <int N> size_t instantiate_templates(const std::string &text)
{
	using Item = std::variant<Key<N>, std::string, std::tuple<int, Key<N>, double>>;
	std::map<Key<N>, std::vector<Item>> table;
	std::unordered_map<std::string, std::function<size_t(const Item &)>> measures;
	measures[text] = [](const Item &item) {
		return std::visit([](const auto &held) { return sizeof(held); }, item);
	};
	auto &items = table[Key<N>{ N }];
	items.assign(text.size(), Item(text));
	std::stable_sort(items.begin(), items.end());
	if constexpr (N > 0)
		return measures[text](items.front()) + instantiate_templates<N - 1>(text);
	return std::regex_match(text, std::regex(text));
}

size_t run_templates(const std::string &text)
{
	return instantiate_templates<12>(text);
}
