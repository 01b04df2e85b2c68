// The lists that select a service, a command and an image.
import { FILTER_NAMES } from "./data.js";
import { getBaseName } from "./format.js";
import { getElement } from "./widgets.js";

// Returns the label of each of `paths`: its base name, unless another path has the same one.
function abbreviatePaths(paths) {
	const byBaseName = Map.groupBy(paths, getBaseName);
	return paths.map(path => byBaseName.get(getBaseName(path)).length > 1 ?
		`${getBaseName(path)} (${path})` : getBaseName(path));
}

// `onSelect` is called with the name of a filter and its new value.
export function createFilterLists(model, onSelect) {
	const { compare } = new Intl.Collator("en", { numeric: true });
	for (const name of FILTER_NAMES) {
		const list = getElement(`filter-${name}`), values = model.filterValues[name];
		const texts = values.map(value => model.getFilterText(value));
		const labels = name === "image" ? abbreviatePaths(texts) : texts;
		const options = values.map((value, i) => new Option(labels[i], value));
		for (const option of options.sort((a, b) => compare(a.text, b.text)))
			list.append(option);
		list.addEventListener("change", () => onSelect(name, Number(list.value)));
	}
}

export function showFilters({ filters }) {
	for (const name of FILTER_NAMES) {
		const list = getElement(`filter-${name}`);
		list.value = filters[name];
		list.classList.toggle("active", filters[name] >= 0);
	}
}
