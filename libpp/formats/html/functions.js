// The sortable table of functions. Only the visible rows exist in the DOM.
import { addKeyHandlers, clamp, createElement, getElement } from "./widgets.js";
import { getScrollOffset, throttleToFrame } from "./widgets.js";

const TABLE_ROW_HEIGHT = 24;

const getColumnId = ({ title }) => title.toLowerCase().replace("%", "percent").replace(" ", "-");

// Returns those of `columns` that fit in `maxWidth` pixels. They always include `sortColumn`.
function findVisibleColumns(columns, sortColumn, maxWidth) {
	let visible;
	for (const minPriority of columns.map(({ priority }) => priority).sort((a, b) => a - b)) {
		visible = columns.filter(column => column.priority >= minPriority || column === sortColumn);
		if (visible.reduce((sum, { width }) => sum + width, 0) <= maxWidth)
			break;
	}
	return visible;
}

export class FunctionTable {
	// `onSelect` is called with the function of the selected row, `onOpen` with a function to show
	// in the flame graph, and `onSort` after the user changed the order.
	constructor(model, columns, { onSelect, onOpen, onSort }) {
		Object.assign(this, { model, columns, onSelect, onOpen, onSort });
		this.scroller = getElement("functions");
		this.selectedFunction = -1;
		this.defaultColumn = columns.find(column => column.isChange) ?? columns[0];
		// Maps the model's `byFunction` to {column, order}, so that zooming out needs no sort.
		this.sortedRows = new WeakMap();
		for (const column of this.columns) {
			const button = createElement("button", "", column.title);
			button.addEventListener("click", () => this.sortBy(column));
			column.header = createElement("div", column.field ? "number" : "", button);
			column.header.setAttribute("role", "columnheader");
			getElement("heads").append(column.header);
		}
		this.redraw = throttleToFrame(() => this.drawView());
		new ResizeObserver(this.redraw).observe(this.scroller);
		this.addListeners();
	}

	addListeners() {
		const { scroller } = this;
		const getPageSize = () => Math.floor(scroller.clientHeight / TABLE_ROW_HEIGHT) - 1;
		const moveBy = rows => this.selectRow(this.rows.indexOf(this.selectedFunction) + rows);
		// The selected function may have no row since the search or the zoom changed.
		const openRow = () => {
			const func = this.rows[Math.max(this.rows.indexOf(this.selectedFunction), 0)];
			if (func !== undefined)
				this.onOpen(func);
		};
		scroller.addEventListener("scroll", this.redraw);
		getElement("rows").addEventListener("pointerdown", event => {
			const row = event.target.closest("[role=row]");
			if (row)
				this.onSelect(Number(row.dataset.func));
		});
		getElement("rows").addEventListener("dblclick", openRow);
		addKeyHandlers(scroller, {
			Enter: event => event.target === scroller && openRow(),
			ArrowUp: () => moveBy(-1), ArrowDown: () => moveBy(1),
			PageUp: () => moveBy(-getPageSize()), PageDown: () => moveBy(getPageSize()),
			Home: () => moveBy(-Infinity), End: () => moveBy(Infinity),
		});
	}

	selectRow(index) {
		const { scroller, rows } = this, row = clamp(index, 0, rows.length - 1);
		if (row < 0)
			return;
		this.onSelect(rows[row]);
		// Include the header row.
		scroller.scrollTop =
			getScrollOffset(scroller, row * TABLE_ROW_HEIGHT, 2 * TABLE_ROW_HEIGHT);
	}

	getSort() {
		const { sortColumn, defaultColumn, isReversed } = this;
		const columnId = sortColumn === defaultColumn ? null : getColumnId(sortColumn);
		return { columnId, isReversed };
	}

	// Takes a result of getSort(). It applies from the next call of updateRows().
	setSort({ columnId, isReversed }) {
		this.sortColumn =
			this.columns.find(column => getColumnId(column) === columnId) ?? this.defaultColumn;
		this.isReversed = isReversed;
	}

	sortBy(column) {
		this.isReversed = column === this.sortColumn && !this.isReversed;
		this.sortColumn = column;
		this.updateRows();
		this.onSort();
	}

	getCounts(func, field) {
		return this.model.byFunction.map(counts => counts[field][func]);
	}

	// Returns the functions that have samples. Counts are descending and text is ascending.
	sortFunctions(column) {
		const { byFunction, data } = this.model, { length } = data.functions;
		const first = byFunction[0].total, last = byFunction[data.sides.length - 1].total;
		const hasSamples = func => first[func] || last[func];
		const getIndexes = () => Array.from({ length }, (_, func) => func);
		if (column.field) {
			const order = getIndexes().filter(hasSamples), keys = new Float64Array(length);
			for (const func of order)
				keys[func] = column.getKey(this.getCounts(func, column.field));
			const counts = byFunction[data.sides.length - 1][column.field];
			return order.sort((a, b) =>
				keys[b] - keys[a] || counts[b] - counts[a] || last[b] - last[a]);
		}
		if (!column.order || column.dependsOnCounts) {
			const keys = getIndexes().map(func => column.getText(func).toLowerCase());
			column.order = getIndexes().sort((a, b) =>
				keys[a] < keys[b] ? -1 : Number(keys[a] > keys[b]));
		}
		return column.order.filter(hasSamples);
	}

	// Call after the counts, the order or the search changed. Scrolls to the first row.
	updateRows() {
		const { sortColumn: column, sortedRows } = this, { found, byFunction, data } = this.model;
		if (sortedRows.get(byFunction)?.column !== column)
			sortedRows.set(byFunction, { column, order: this.sortFunctions(column) });
		this.rows = sortedRows.get(byFunction).order.filter(func =>
			!found || found[data.functions.name[func]]);
		if (this.isReversed)
			this.rows.reverse();
		for (const { header } of this.columns)
			header.removeAttribute("aria-sort");
		const isDescending = Boolean(column.field) !== this.isReversed;
		column.header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
		getElement("rows").style.height = `${this.rows.length * TABLE_ROW_HEIGHT}px`;
		this.scroller.setAttribute("aria-rowcount", this.rows.length + 1);
		this.scroller.scrollTop = 0;
		this.redraw();
	}

	layOutColumns() {
		const { scroller, columns } = this;
		const visible = findVisibleColumns(columns, this.sortColumn, scroller.clientWidth);
		for (const column of columns)
			column.header.hidden = !visible.includes(column);
		scroller.style.setProperty("--columns", visible.map(({ width, growth }) =>
			growth ? `minmax(${width}px, ${growth}fr)` : `${width}px`).join(" "));
	}

	drawView() {
		const { scroller } = this, first = Math.floor(scroller.scrollTop / TABLE_ROW_HEIGHT);
		const visibleRows =
			this.rows.slice(first, first + Math.ceil(scroller.clientHeight / TABLE_ROW_HEIGHT));
		this.layOutColumns();
		getElement("rows").style.paddingTop = `${first * TABLE_ROW_HEIGHT}px`;
		getElement("rows").replaceChildren(...visibleRows.map((func, i) => {
			const row = createElement("div", "", ...this.columns.map(column => {
				const { field, createCell, header } = column;
				const cell =
					field ? createCell("div", this.getCounts(func, field)) : createCell(func);
				return Object.assign(cell, { role: "gridcell", hidden: header.hidden });
			}));
			row.id = `function-${func}`;
			row.dataset.func = func;
			row.setAttribute("role", "row");
			row.setAttribute("aria-rowindex", first + i + 2);
			return row;
		}));
		this.selectFunction(this.selectedFunction);
	}

	// Updates the existing rows, because replacing them would break double clicks.
	selectFunction(func) {
		this.selectedFunction = func;
		for (const row of getElement("rows").children)
			row.setAttribute("aria-selected", Number(row.dataset.func) === func);
		this.scroller.setAttribute("aria-activedescendant", `function-${func}`);
	}
}
