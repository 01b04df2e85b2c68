// Converts between a view and a URL fragment. The fragment omits defaults. It may be malformed or
// come from another report, so a parameter that is invalid for this profile gets its default.
//
// A view has these properties:
//   measure, ranges, filters      as in Model
//   search                        the text of the search field
//   graph                         {mode, rootFunction, path, magnification}, as in FlameGraph
//   selectedFunction              a function index, or -1
//   sort                          {columnId, isReversed}; a null id means the default column
//   isTableHidden
import { FILTER_NAMES } from "./data.js";
import { FUNCTION_MODES, GRAPH_MODES } from "./flame_tree.js";
import { FrameKeys } from "./frame_keys.js";

const RANGE_PARAMETERS = ["range", "range2"];

export class FragmentCodec {
	constructor(model) {
		this.model = model;
		this.keys = new FrameKeys(model);
	}

	formatView({ measure, ranges, filters, search, graph, selectedFunction, sort, isTableHidden }) {
		const { data } = this.model;
		const entries = [
			["measure", measure !== data.measure && measure],
			...ranges.map((range, i) => [RANGE_PARAMETERS[i], range && this.formatRange(range, i)]),
			...FILTER_NAMES.map(name =>
				[name, filters[name] >= 0 && this.model.getFilterText(filters[name])]),
			["search", search],
			["graph", graph.mode !== GRAPH_MODES[0] && graph.mode],
			["root", this.formatFunction(graph.rootFunction)],
			["zoom", graph.path.map(frame => this.keys.formatKey(frame)).join(".")],
			["magnify", graph.magnification?.map(value => value.toPrecision(8)).join("_")],
			["function", this.formatFunction(selectedFunction)],
			["sort", sort.columnId],
			["reverse", sort.isReversed && "1"],
			["table", isTableHidden && "0"],
		];
		return new URLSearchParams(entries.filter(([, value]) => value)).toString();
	}

	parseView(fragment) {
		const { model } = this, parameters = new URLSearchParams(fragment);
		const getText = name => parameters.get(name) ?? "";
		return {
			measure: model.measures.find(name => name === getText("measure")) ?? model.data.measure,
			ranges: model.ranges.map((_, i) => this.parseRange(getText(RANGE_PARAMETERS[i]), i)),
			filters: Object.fromEntries(FILTER_NAMES.map(name => [name,
				model.filterValues[name].find(value =>
					model.getFilterText(value) === getText(name)) ?? -1])),
			search: getText("search"),
			graph: this.parseGraph(getText),
			selectedFunction: this.parseFunction(getText("function")),
			sort: { columnId: parameters.get("sort"), isReversed: getText("reverse") === "1" },
			isTableHidden: getText("table") === "0",
		};
	}

	parseGraph(getText) {
		const mode = getText("graph") || GRAPH_MODES[0], hasRoot = FUNCTION_MODES.includes(mode);
		const rootFunction = hasRoot ? this.parseFunction(getText("root")) : -1;
		const graph = { mode: GRAPH_MODES[0], rootFunction, path: [], magnification: null };
		if (!GRAPH_MODES.includes(mode) || hasRoot && rootFunction < 0)
			return graph;
		graph.mode = mode;
		for (const key of getText("zoom").split(".").filter(Boolean)) {
			const frame = this.keys.parseKey(key);
			if (frame < 0)
				return graph;
			graph.path.push(frame);
		}
		const [start, width] = getText("magnify").split("_").map(Number);
		if (start >= 0 && start < 1 && width > 0 && width < 1)
			graph.magnification = [start, width];
		return graph;
	}

	formatFunction(func) {
		return func >= 0 && this.keys.formatKey(this.model.getFrame(func));
	}

	parseFunction(key) {
		const frame = this.keys.parseKey(key);
		return frame < 0 ? -1 : this.model.getFunction(frame);
	}

	// A range is written as its start and its end in Unix seconds.
	formatRange([first, last], profileIndex) {
		const { sides, step } = this.model.data, { steps } = sides[profileIndex];
		return `${steps[first].time}-${steps[last].time + step}`;
	}

	parseRange(text, profileIndex) {
		const { sides, step } = this.model.data, { steps } = sides[profileIndex];
		const [since, until] = text.split("-").map(Number);
		const first = steps.findIndex(({ time }) => time + step > since);
		const last = steps.findLastIndex(({ time }) => time < until);
		return first >= 0 && first <= last ? [first, last] : null;
	}
}
