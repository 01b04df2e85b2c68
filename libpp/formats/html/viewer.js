// Creates the views, propagates events between them, and keeps the URL fragment up to date.
import { createCountColumns, createTextColumns } from "./columns.js";
import { readProfile } from "./data.js";
import { createFilterLists, showFilters } from "./filters.js";
import { findCallPath, showFindings } from "./findings.js";
import { FlameGraph } from "./flame.js";
import { FUNCTION_MODES, GRAPH_MODES } from "./flame_tree.js";
import { formatCount, formatNumber, formatSamples } from "./format.js";
import { FragmentCodec } from "./fragment.js";
import { FunctionTable } from "./functions.js";
import { showHeader } from "./header.js";
import { FragmentHistory } from "./history.js";
import { showLines } from "./lines.js";
import { MatchList, createSearchPredicate } from "./search.js";
import { Timeline } from "./timeline.js";
import { getLabelPath } from "./trees.js";
import { addKeyHandlers, getElement, showMessage, throttleToFrame } from "./widgets.js";

// If a recount takes longer than this, the other views are updated only at the end of a drag.
const LIVE_UPDATE_MAX_MS = 30;

export class Viewer {
	constructor(model, palette) {
		Object.assign(this, { model, palette });
		const { data } = model;
		document.body.classList.toggle("difference", model.isDifference);
		showHeader(model);
		showFindings(data, finding => this.showFinding(finding));
		createFilterLists(model, (name, value) => this.setFilter(name, value));
		this.timelines = data.sides.map((_, index) =>
			this.createTimeline(model, index, palette, this.selectRange.bind(this, index)));
		this.flame = new FlameGraph(model, palette, func => this.selectFunction(func), group => {
			this.showDetails();
			this.saveView(group);
		});
		this.table = new FunctionTable(model, this.createColumns(), {
			onSelect: func => {
				this.selectFunction(func);
				this.showDetails();
				this.saveView("select");
			},
			onOpen: func => this.openFunction(func),
			onSort: () => this.saveView(null),
		});
		this.codec = new FragmentCodec(model);
		this.history = new FragmentHistory(() => this.restoreView());
		this.isLiveUpdate = data.nodes.length + data.samples.length < 100000;
		this.scheduleRangeUpdate = throttleToFrame(() => this.updateRanges());
		this.addControlListeners();
		this.addKeyListeners();
	}

	createTimeline(...parameters) {
		return new Timeline(...parameters);
	}

	// Returns the columns of the function table.
	createColumns() {
		return [...createCountColumns(this.model), ...createTextColumns(this.model)];
	}

	showInitialView() {
		const dark = matchMedia("(prefers-color-scheme: dark)");
		this.palette.readColors();
		this.restoreView();
		this.setTheme(dark.matches);
		dark.addEventListener("change", () => this.setTheme(dark.matches));
		for (const view of [...this.timelines, this.flame, this.table])
			view.drawView();
	}

	// Shows the view that the URL fragment describes.
	restoreView() {
		this.showView(this.codec.parseView(this.history.fragment));
	}

	// fragment.js describes `view`.
	showView(view) {
		const { measure, ranges, filters } = view;
		Object.assign(this.model, { measure, ranges, filters });
		getElement("search").value = view.search;
		this.compileSearch();
		this.table.setSort(view.sort);
		this.showTable(!view.isTableHidden);
		this.selectFunction(view.selectedFunction);
		this.updateSeries(view.graph);
		for (const timeline of this.timelines)
			timeline.showRange(ranges[timeline.profileIndex]);
	}

	// Consecutive changes in the same `group`, unless it is null, share one history entry.
	saveView(group) {
		const { model: { measure, ranges, filters }, flame, table } = this;
		this.history.saveFragment(this.codec.formatView({
			measure, ranges, filters,
			search: this.query,
			graph: flame.getGraph(),
			selectedFunction: table.selectedFunction,
			sort: table.getSort(),
			isTableHidden: getElement("lower").hidden,
		}), group);
	}

	// Selects the time range, the service and the measure of `finding`, and zooms to its call path.
	showFinding({ start, end, service, measure, path }) {
		const { model } = this, profileIndex = model.ranges.length - 1;
		const view = this.codec.parseView(new URLSearchParams({ measure, service }).toString());
		view.ranges[profileIndex] = this.codec.parseRange(`${start}-${end}`, profileIndex);
		this.showView(view);
		const node = findCallPath(model, path);
		if (node)
			this.zoomToCall(node);
		this.saveView(null);
	}

	setFilter(name, value) {
		this.model.filters[name] = value;
		this.updateSeries();
		this.saveView(null);
	}

	// Call after the measure or a filter changed. `graph` is as for updateCounts().
	updateSeries(graph) {
		this.model.updateSeries();
		showFilters(this.model);
		this.updateTimelines();
		this.updateCounts(graph);
	}

	// The timelines of a difference have the same scale.
	updateTimelines() {
		const { timelines } = this;
		for (const timeline of timelines)
			timeline.updateCounts();
		for (const timeline of timelines)
			timeline.axisPeak = Math.max(...timelines.map(({ peak }) => peak));
	}

	// `input` is as for the callback of Timeline.
	selectRange(profileIndex, range, input) {
		if (input === "drag" && !this.isLiveUpdate)
			return;
		this.model.ranges[profileIndex] = range;
		this.rangeInput = input;
		this.scheduleRangeUpdate();
	}

	updateRanges() {
		if (JSON.stringify(this.model.ranges) !== this.countedRanges) {
			const start = performance.now();
			this.updateCounts();
			this.isLiveUpdate = performance.now() - start < LIVE_UPDATE_MAX_MS;
		}
		if (this.rangeInput !== "drag")
			this.saveView(this.rangeInput);
	}

	// Recounts the samples. The flame graph changes to `graph`, if that is given.
	updateCounts(graph) {
		this.countedRanges = JSON.stringify(this.model.ranges);
		this.model.updateCounts();
		if (graph)
			this.flame.showGraph(graph);
		else
			this.flame.rebuildTree();
		this.showTotals();
		this.showDetails();
	}

	// Updates what does not depend on the zoom.
	showTotals() {
		const { model } = this;
		getElement("found").textContent =
			model.found ? formatSamples(model, model.countMatches()) : this.searchError;
	}

	// Updates what depends on the graph's mode, the zoomed node or the selected function.
	showDetails() {
		const { model, flame, table } = this, isNewZoom = flame.zoomed !== this.countedNode;
		if (isNewZoom) {
			this.countedNode = flame.zoomed;
			model.countFunctions(flame.zoomed.flagSamples());
			this.showFunctions();
		}
		if (!isNewZoom && table.selectedFunction === this.shownFunction)
			return;
		this.shownFunction = table.selectedFunction;
		showLines(model, table.selectedFunction);
		this.showMatchPosition();
		for (const mode of GRAPH_MODES) {
			getElement(mode).setAttribute("aria-pressed", mode === flame.mode);
			getElement(mode).disabled = FUNCTION_MODES.includes(mode) && this.currentFunction < 0;
		}
	}

	showFunctions() {
		const { model, table, flame: { zoomed } } = this, { comparison } = model;
		table.updateRows();
		const scope = zoomed.frame === model.rootFrame ? "" :
			` in the stacks of ${model.getFrameName(zoomed.frame)}`;
		const unit = ["rate", "seconds"].includes(comparison?.unit) ?
			`; values in ${comparison.unit === "rate" ? model.rateUnit : "seconds"}` : "";
		getElement("listed").textContent =
			formatCount(table.rows.length, model.found ? "matching function" : "function") +
			scope + unit;
		const reason = zoomed.width && model.found ? "matches the search" : "has samples";
		showMessage(getElement("no-rows"),
			table.rows.length ? "" : `No function${scope || " in the selection"} ${reason}.`);
	}

	selectFunction(func) {
		this.flame.selectedFunction = func;
		this.flame.redraw();
		this.table.selectFunction(func);
	}

	// The function whose callers or callees can be shown, or -1.
	get currentFunction() {
		const { selectedFunction } = this.table;
		return selectedFunction >= 0 ? selectedFunction : this.flame.rootFunction;
	}

	setMode(mode) {
		const hasRoot = FUNCTION_MODES.includes(mode);
		if (hasRoot && this.currentFunction < 0)
			return;
		this.flame.showGraph({ mode, rootFunction: hasRoot ? this.currentFunction : -1 });
		this.showDetails();
		this.saveView(null);
	}

	// Makes `func` the root of the merged callers or callees, or zooms to its widest frame.
	openFunction(func) {
		const { model, flame } = this;
		this.selectFunction(func);
		if (FUNCTION_MODES.includes(flame.mode))
			this.setMode(flame.mode);
		else
			this.zoomToCall(new MatchList(model, frame => model.getFunction(frame) === func)
				.findNeighbor(-1, 1));
		flame.scroller.focus({ preventScroll: true });
		flame.scroller.scrollIntoView({ block: "nearest" });
	}

	// Shows `node` of the model's call tree.
	zoomToCall(node) {
		const { flame } = this;
		if (flame.mode !== "top-down")
			flame.showGraph({ mode: "top-down" });
		flame.selectNode(flame.root.findDescendant(getLabelPath(this.model.calls, node)));
	}

	// Returns the frames that match the search, or else those of the selected function, or null.
	findMatches() {
		const { model } = this, func = this.table.selectedFunction;
		if (model.found)
			return new MatchList(model, frame => model.isMatch(frame));
		if (func < 0 || this.searchError)
			return null;
		return new MatchList(model, frame => model.getFunction(frame) === func);
	}

	// The call tree node that is zoomed, or -1 if the graph does not show the call tree.
	get zoomedCall() {
		return this.flame.mode === "top-down" ? this.flame.zoomed.source : -1;
	}

	// Zooms to the next match if `offset` is 1, or to the previous one if it is -1.
	zoomToMatch(offset) {
		// The search for the latest input may still be waiting for an animation frame.
		this.runSearch();
		const matches = this.findMatches();
		if (!matches?.length)
			return;
		this.zoomToCall(matches.findNeighbor(this.zoomedCall, offset));
		this.flame.scroller.scrollIntoView({ block: "nearest" });
	}

	showMatchPosition() {
		const matches = this.findMatches(), index = matches?.findIndex(this.zoomedCall);
		let text = "";
		if (index >= 0)
			text = `${formatNumber(index + 1)} of ${formatNumber(matches.length)}`;
		else if (matches)
			text = formatCount(matches.length, "frame");
		getElement("position").textContent = text;
		getElement("previous").disabled = getElement("next").disabled = !matches?.length;
	}

	compileSearch() {
		this.query = getElement("search").value;
		this.searchError = "";
		try {
			this.model.findMatches(createSearchPredicate(this.query.trim()));
		} catch (error) {
			this.searchError = `Invalid search: ${error.message}`;
			this.model.findMatches(null);
		}
	}

	runSearch() {
		if (getElement("search").value === this.query)
			return;
		this.compileSearch();
		this.updateTimelines();
		this.flame.redraw();
		this.showTotals();
		this.showFunctions();
		this.showMatchPosition();
		this.saveView("search");
	}

	clearSearch() {
		getElement("search").value = "";
		this.history.endGroup();
		this.runSearch();
	}

	setTheme(isDark) {
		document.documentElement.classList.toggle("dark", isDark);
		this.redrawViews();
	}

	redrawViews() {
		this.palette.readColors();
		for (const view of [this.flame, ...this.timelines])
			view.redraw();
	}

	showTable(isVisible) {
		getElement("lower").hidden = !isVisible;
		getElement("fold").setAttribute("aria-pressed", isVisible);
	}

	focusTable() {
		if (getElement("lower").hidden)
			getElement("fold").click();
		getElement("functions").focus();
	}

	addControlListeners() {
		const clickHandlers = {
			...Object.fromEntries(GRAPH_MODES.map(mode => [mode, () => this.setMode(mode)])),
			unzoom: () => this.flame.resetZoom(),
			previous: () => this.zoomToMatch(-1),
			next: () => this.zoomToMatch(1),
			theme: () => this.setTheme(!document.documentElement.classList.contains("dark")),
			help: () => getElement("keys").showModal(),
			about: () => getElement("facts-in-full").showModal(),
			fold: () => {
				this.showTable(getElement("lower").hidden);
				this.saveView(null);
			},
		};
		for (const [id, action] of Object.entries(clickHandlers))
			getElement(id).addEventListener("click", action);
		getElement("search").addEventListener("input", throttleToFrame(() => this.runSearch()));
		getElement("search").addEventListener("focus", () => this.history.endGroup());
	}

	// Returns a key handler that calls `action` unless a form field or a dialog has the focus.
	createShortcut(action) {
		return event => !event.target.closest("input, select") &&
			!document.querySelector("dialog[open]") && action();
	}

	addKeyListeners() {
		const search = getElement("search"), { createShortcut } = this;
		addKeyHandlers(search, {
			Enter: event => !event.isComposing && this.zoomToMatch(event.shiftKey ? -1 : 1),
			ArrowDown: () => {
				this.runSearch();
				this.focusTable();
				this.table.selectRow(0);
			},
			Escape: () => {
				this.clearSearch();
				getElement("flame").focus();
			},
		});
		addKeyHandlers(document, {
			"/": createShortcut(() => {
				search.focus();
				search.select();
			}),
			"?": createShortcut(() => getElement("help").click()),
			b: createShortcut(() =>
				this.setMode(this.flame.mode === "bottom-up" ? "top-down" : "bottom-up")),
			c: createShortcut(() => this.setMode("callers")),
			d: createShortcut(() => getElement("theme").click()),
			e: createShortcut(() => this.setMode("callees")),
			f: createShortcut(() => this.focusTable()),
			g: createShortcut(() => getElement("flame").focus()),
			n: createShortcut(() => this.zoomToMatch(1)),
			N: createShortcut(() => this.zoomToMatch(-1)),
			t: createShortcut(() => this.timelines[0].plot.focus()),
			Escape: createShortcut(() => this.clearSearch()),
		});
	}
}

// Calls `createViewer` with the page's profile, and shows the error if that fails.
export function startViewer(createViewer) {
	try {
		createViewer(readProfile(getElement("profile").textContent)).showInitialView();
		getElement("loading").remove();
	} catch (error) {
		getElement("loading").textContent = `This file is incomplete or damaged: ${error.message}`;
		throw error;
	}
}
