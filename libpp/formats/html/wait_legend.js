// The legend of thread states, with the time of each in the selected ranges.
import { formatPercent } from "./format.js";
import { createElement } from "./widgets.js";

const SWATCH_WIDTH = 24, SWATCH_HEIGHT = 16;

export function showStateLegend(list, model, palette) {
	list.replaceChildren(...model.splitByState(model.totals).map(({ name, times }) => {
		const percent = model.isDifference ? "" : ` (${formatPercent(times[0], model.totals[0])})`;
		// The CPU measure is coloured by the kind of code, so its one state has no swatch.
		const swatch = model.isByState ?
			palette.createStateBar([{ name, fraction: 1 }], SWATCH_WIDTH, SWATCH_HEIGHT) : "";
		return createElement("li", "", swatch, createElement("b", "", name), " ",
			createElement("span", "", model.formatTimes(times) + percent));
	}));
	if (!model.states.length)
		list.append(createElement("li", "", "The report has no samples of this measure."));
}
