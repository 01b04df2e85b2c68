// The State column of the function table.
import { createElement } from "./widgets.js";

const STATE_BAR_WIDTH = 40, STATE_BAR_HEIGHT = 16;

// Formats the first element of a result of rankStates(), with its percentage if there are others.
function formatLargestState(states) {
	if (states.length < 2)
		return states[0]?.name ?? "";
	return `${states[0].name} ${Math.floor(100 * states[0].fraction)}%`;
}

// Returns a text column that divides a function's self time among the states, or its total time if
// it has no self time.
export function createStateColumn(model, palette) {
	const getCounts = func => {
		const [self, total] = ["self", "total"].map(field =>
			model.byFunction.map(counts => counts[field][func]));
		return self.some(Boolean) ? self : total;
	};
	return {
		title: "State",
		width: 150,
		priority: 5,
		dependsOnCounts: true,
		getText: func => model.rankStates(getCounts(func))[0]?.name ?? "",
		createCell(func) {
			const counts = getCounts(func), states = model.rankStates(counts);
			const cell = createElement("div", "",
				palette.createStateBar(states, STATE_BAR_WIDTH, STATE_BAR_HEIGHT),
				formatLargestState(states));
			cell.title = model.formatBreakdown(counts).join("\n");
			return cell;
		},
	};
}
