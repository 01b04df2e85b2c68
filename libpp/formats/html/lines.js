// Renders the source lines of the selected function.
import { createCountColumns } from "./columns.js";
import { createElement, getElement } from "./widgets.js";
import { formatCount, formatFrameFlags, formatFrameOrigin } from "./format.js";
import { formatSourcePosition, getBaseName } from "./format.js";

const MAX_LINES = 500;

export function showLines(model, func) {
	const panel = getElement("lines");
	if (func < 0) {
		panel.replaceChildren(createElement("p", "", "Choose a function to see its source lines."));
		return;
	}
	const getWeight = ({ total }) => model.getWidth(total);
	const lines = model.getLines(func).sort((a, b) =>
		getWeight(b) - getWeight(a) || a.line - b.line);
	const columns = createCountColumns(model)
		.filter(({ field }) => field === "total" || !model.isDifference);
	const rows = lines.slice(0, MAX_LINES).map(line => {
		const position = formatSourcePosition(line.file, line.line);
		const name = createElement("td", "", getBaseName(position) || "no line information");
		name.title = position;
		const cells = columns.map(({ field, createCell }) => createCell("td", line[field]));
		return createElement("tr", "", name, ...cells);
	});
	const headerRow = createElement("tr", "", createElement("th", "", "Line"),
		...columns.map(({ title, shortTitle }) =>
			createElement("th", "number", shortTitle ?? title)));
	const frame = model.getFrame(func);
	panel.replaceChildren(
		createElement("h3", "", model.getFrameName(frame) + formatFrameFlags(model, frame)),
		createElement("p", "", formatFrameOrigin(model, frame)),
		rows.length ?
			createElement("table", "", createElement("thead", "", headerRow),
				createElement("tbody", "", ...rows)) :
			createElement("p", "", "This function has no samples in the selection."));
	panel.scrollTop = 0;
	if (lines.length > MAX_LINES)
		panel.append(createElement("p", "",
			`and ${formatCount(lines.length - MAX_LINES, "colder line")}`));
}
