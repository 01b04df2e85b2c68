// The entry point of a page with waits. It adds the measure switch and the state legend.
import { Viewer, startViewer } from "./viewer.js";
import { createStateColumn } from "./wait_columns.js";
import { showStateLegend } from "./wait_legend.js";
import { WaitModel } from "./wait_model.js";
import { WaitPalette } from "./wait_palette.js";
import { addKeyHandlers, createElement, getElement } from "./widgets.js";

const MEASURE_TITLES = { cpu: "CPU", "off-cpu": "Off-CPU", wall: "Wall" };

class WaitViewer extends Viewer {
	constructor(model, palette) {
		const stateList = Object.assign(createElement("ul"), { id: "states", ariaLabel: "States" });
		const bar = Object.assign(createElement("div", "bar-row", stateList), { id: "measures" });
		getElement("timelines").before(bar);
		super(model, palette);
		this.measureButtons = new Map();
		bar.prepend(model.measures.length ?
			this.createMeasureSwitch() : createElement("h2", "", "Off-CPU time by waker"));
	}

	createColumns() {
		const columns = super.createColumns();
		return columns.toSpliced(columns.findIndex(({ field }) => !field), 0,
			createStateColumn(this.model, this.palette));
	}

	createMeasureSwitch() {
		for (const measure of this.model.measures) {
			const button = createElement("button", "", MEASURE_TITLES[measure]);
			button.id = `measure-${measure}`;
			button.addEventListener("click", () => this.setMeasure(measure));
			this.measureButtons.set(measure, button);
		}
		addKeyHandlers(document, { m: this.createShortcut(() => this.selectNextMeasure()) });
		getElement("keys").querySelector("dl").prepend(createElement("dt", "", "m"),
			createElement("dd", "", "CPU, off-CPU or wall time"));
		return Object.assign(createElement("span", "switch", ...this.measureButtons.values()),
			{ role: "group", ariaLabel: "Measure" });
	}

	selectNextMeasure() {
		const { measures, measure } = this.model;
		this.setMeasure(measures[(measures.indexOf(measure) + 1) % measures.length]);
	}

	setMeasure(measure) {
		this.model.measure = measure;
		this.updateSeries();
		this.saveView(null);
	}

	showTotals() {
		const { model } = this;
		super.showTotals();
		for (const [measure, button] of this.measureButtons)
			button.setAttribute("aria-pressed", measure === model.measure);
		document.body.classList.toggle("by-state", model.isByState);
		showStateLegend(getElement("states"), model, this.palette);
	}

	// The state bars of the legend and of the table are canvases, which a new theme invalidates.
	redrawViews() {
		super.redrawViews();
		this.table.redraw();
		showStateLegend(getElement("states"), this.model, this.palette);
	}
}

startViewer(data => new WaitViewer(new WaitModel(data), new WaitPalette()));
