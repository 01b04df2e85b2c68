// The panel of findings, which a page has if it was written with --explain.
import { createElement, getElement } from "./widgets.js";

// Returns the node of the call tree for the last of the function names `path`, or else for its
// nearest caller that has samples, or 0. Of several nodes, it prefers the one with the most callers
// that are in `path`, and then the widest.
export function findCallPath(model, path) {
	const { length, parent, label } = model.calls, widths = model.callWidths;
	const depths = new Map(path.map((name, i) => [name, i + 1]));
	const matchCounts = new Uint32Array(length);
	let best = 0, bestDepth = 0;
	for (let node = 1; node < length; node++) {
		const isCandidate =
			widths[node] && model.outermostCalls[node] && model.getFunction(label[node]) >= 0;
		const depth = isCandidate && depths.get(model.getFrameName(label[node]));
		matchCounts[node] = matchCounts[parent[node]] + Boolean(depth);
		if (depth && (depth - bestDepth || matchCounts[node] - matchCounts[best] ||
			widths[node] - widths[best]) > 0)
			[best, bestDepth] = [node, depth];
	}
	return best;
}

// `onSelect` is called with the finding that the user chose.
export function showFindings({ findings }, onSelect) {
	if (!findings)
		return;
	getElement("findings").hidden = false;
	getElement("findings-caption").textContent = findings.caption;
	getElement("findings-list").append(...findings.entries.map(finding => {
		const button = createElement("button", "",
			createElement("b", "", `${finding.service}: ${finding.summary}`),
			createElement("span", "", finding.details));
		button.addEventListener("click", () => {
			getElement("findings-command").textContent = finding.command;
			onSelect(finding);
		});
		return createElement("li", "", button);
	}));
}
