// The columns of the function table and of the source lines.
//
// A column has a `title`, a minimum `width` in pixels, and optionally a `growth` factor. If the
// table is too narrow, the columns with the lowest `priority` are hidden.
import { KINDS } from "./data.js";
import { createBarCell, createElement } from "./widgets.js";
import { PROFILE_TITLES, formatChange, formatCost, formatFrameFlags } from "./format.js";
import { formatPercent, formatSourcePosition, getBaseName, getChangeClass } from "./format.js";

function createValueColumn(model, profileIndex) {
	return {
		getKey: counts => counts[profileIndex],
		createCell(tag, counts) {
			const { comparison } = model;
			const count = counts[profileIndex], total = model.totals[profileIndex];
			const text = !comparison || comparison.unit === "share" ? formatPercent(count, total) :
				formatCost(comparison, count * comparison.scales[profileIndex]);
			return createBarCell(tag, text, count / total);
		},
	};
}

function createSampleColumns(model, name, isSelf) {
	return [{
		title: name,
		width: 78,
		priority: isSelf ? 4 : 3,
		getKey: ([count]) => count,
		createCell: (tag, [count]) => createElement(tag, "number", model.formatCell(count)),
	}, { title: `${name} %`, width: 78, priority: isSelf ? 6 : 7, ...createValueColumn(model, 0) }];
}

// These columns also have a `shortTitle`, which does not distinguish self from total.
function createDifferenceColumns(model, name, isSelf) {
	const valueColumns = PROFILE_TITLES.map((shortTitle, profileIndex) => ({
		shortTitle, width: 100, priority: isSelf ? 4 : 3, ...createValueColumn(model, profileIndex),
	}));
	const changeColumn = {
		shortTitle: "Change",
		width: 116,
		priority: isSelf ? 7 : 6,
		isChange: true,
		getKey(counts) {
			const { before, after, isNoise } = model.comparison.compareCounts(counts);
			return isNoise ? 0 : after - before;
		},
		createCell(tag, counts) {
			const compared = model.comparison.compareCounts(counts);
			return createElement(tag, `number ${getChangeClass(compared)}`,
				formatChange(model, compared));
		},
	};
	return [...valueColumns, changeColumn].map(column =>
		({ title: `${name} ${column.shortTitle.toLowerCase()}`, ...column }));
}

// Returns the count columns, which have `field`, getKey(counts) and createCell(tag, counts).
export function createCountColumns(model) {
	const createColumns = model.isDifference ? createDifferenceColumns : createSampleColumns;
	return [["Self", "self"], ["Total", "total"]].flatMap(([name, field]) =>
		createColumns(model, name, field === "self").map(column => ({ field, ...column })));
}

// Returns the text columns, which have getText(func) and createCell(func). A column whose text
// changes with the counts must also have `dependsOnCounts`.
export function createTextColumns(model) {
	const { functions, strings } = model.data;
	const createTitledCell = (title, ...parts) =>
		Object.assign(createElement("div", ...parts), { title });
	const getName = func => model.getFrameName(model.getFrame(func));
	const getImage = func => strings[functions.image[func]];
	const getSource = func =>
		formatSourcePosition(strings[functions.file[func]], functions.line[func]);
	const createPathColumn = (title, priority, getPath) => ({
		title,
		priority,
		width: 90,
		growth: 2,
		getText: func => getBaseName(getPath(func)),
		createCell: func => createTitledCell(getPath(func), "path", getBaseName(getPath(func))),
	});
	const nameColumn = {
		title: "Function",
		priority: Infinity,
		width: 190,
		growth: 5,
		getText: getName,
		createCell: func => createTitledCell(getName(func), "name",
			createElement("i", `swatch ${KINDS[functions.kind[func]]}`), getName(func),
			createElement("em", "", formatFrameFlags(model, model.getFrame(func)))),
	};
	return [nameColumn, createPathColumn("Image", 2, getImage),
		createPathColumn("Source", 1, getSource)];
}
