// Formatting of numbers, times and frames.
import { INLINED, KINDS, TAIL_CALL } from "./data.js";

const NUMBER_FORMAT = new Intl.NumberFormat("en-US");
const CHANGE_FORMAT = new Intl.NumberFormat("en-US", { style: "percent", signDisplay: "always" });

export const PROFILE_TITLES = ["Before", "After"];

export const formatNumber = value => NUMBER_FORMAT.format(value);
export const formatCount = (count, noun) =>
	`${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const getBaseName = path => path.slice(path.lastIndexOf("/") + 1);
export const formatSourcePosition = (file, line) => file && line ? `${file}:${line}` : file;

export function formatPercent(count, total) {
	const share = count && 100 * count / total;
	return share && share < 0.005 ? "<0.01%" : `${share.toFixed(2)}%`;
}

export function formatDuration(seconds) {
	const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
	if (seconds < 59.5)
		return `${Number(seconds.toPrecision(3))} s`;
	seconds = Math.round(seconds);
	const [[name, size], [next, part]] = units.filter(unit => unit[1] <= seconds);
	const rest = Math.floor(seconds % size / part);
	return `${Math.floor(seconds / size)} ${name}${rest ? ` ${rest} ${next}` : ""}`;
}

// This follows units_format_size() in C.
export function formatSize(bytes) {
	const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
	const exponent = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
	return `${(bytes / 1024 ** exponent).toFixed(exponent ? 1 : 0)} ${units[exponent]}`;
}

// Returns a timestamp such as `2027-01-02T03:10:00+01:00`, as accepted by since: and until:.
// `offset` is the UTC offset of sysreport's time zone, in seconds.
export function formatTimestamp(time, offset) {
	const formatIso = seconds => new Date(seconds * 1000).toISOString();
	const zone = (offset < 0 ? "-" : "+") + formatIso(Math.abs(offset)).slice(11, 16);
	return formatIso(time + offset).slice(0, 19) + zone;
}

// Returns the text that follows a result of formatCost(): the unit in which `model` compares.
function getCostSuffix({ comparison, rateUnit }) {
	return { share: " pt", rate: ` ${rateUnit}`, seconds: " s", bytes: "" }[comparison.unit];
}

// Formats a value of `comparison` with at least two significant digits. Only a size has its unit.
export function formatCost(comparison, value) {
	if (comparison.unit === "bytes")
		return formatSize(value);
	if (value >= 1)
		return value.toFixed(value < 1000 ? 2 : 0);
	if (value && value < 1e-5)
		return "<0.00001";
	return value ? value.toFixed(Math.max(1 - Math.floor(Math.log10(value)), 3)) : "0";
}

// Formats a result of compareCounts().
export function formatChange(model, { before, after, isNoise }) {
	if (isNoise)
		return "noise";
	const size = Math.abs(after - before), { comparison } = model;
	const text = comparison.unit === "share" ? size.toFixed(2) : formatCost(comparison, size);
	return `${after < before ? "−" : "+"}${text}${getCostSuffix(model)}`;
}

export function getChangeClass({ before, after, isNoise }) {
	if (isNoise)
		return "noise";
	return after > before ? "more" : "less";
}

function formatShare(model, counts, profileIndex) {
	const count = counts[profileIndex];
	return `${model.formatValue(count)} (${formatPercent(count, model.totals[profileIndex])})`;
}

function formatShareDifference(model, counts) {
	const shares = `${formatShare(model, counts, 0)} → ${formatShare(model, counts, 1)}`;
	// A frame with all samples is always 100%, so labelling its change as noise would mislead.
	if (counts[0] === model.totals[0] && counts[1] === model.totals[1])
		return shares;
	return `${shares}, ${formatChange(model, model.comparison.compareCounts(counts))}`;
}

function formatCostDifference(model, counts) {
	const compared = model.comparison.compareCounts(counts), { before, after, isNoise } = compared;
	const percent = before && !isNoise ? ` (${CHANGE_FORMAT.format(after / before - 1)})` : "";
	const costs = [before, after].map(value => formatCost(model.comparison, value)).join(" → ");
	const values = counts.slice(0, 2).map(count => model.formatValue(count)).join(" → ");
	return `${costs}${getCostSuffix(model)}, ${formatChange(model, compared)}` +
		percent.replace("-", "−") + (values === costs ? "" : `; ${values}`);
}

export function formatSamples(model, counts) {
	if (!model.isDifference)
		return formatShare(model, counts, 0) + model.formatValueSuffix(counts[0]);
	if (model.comparison.unit === "share")
		return formatShareDifference(model, counts);
	return formatCostDifference(model, counts);
}

// Explains why the selection has no samples, and how to extend it.
export function explainEmptySelection(model) {
	const filters = model.activeFilters.map(name =>
		`${name} ${model.getFilterText(model.filters[name])}`).join(" and ");
	const measure = { cpu: "CPU ", "off-cpu": "off-CPU " }[model.measure] ?? "";
	const subject = `There are no ${measure}samples${filters && ` of ${filters}`}`;
	if (model.series.some(({ sampleIndexes }) => sampleIndexes.length))
		return `${subject} in the selected time range. Select another one, or Whole range.`;
	return `${subject} in this report.`;
}

export function formatFrameFlags(model, frame) {
	const flags = model.getFlags(frame);
	return (flags & INLINED ? " [inlined]" : "") + (flags & TAIL_CALL ? " [tail call]" : "");
}

// Describes the origin of the code of `frame`: its kind, image and source position.
export function formatFrameOrigin(model, frame) {
	const { functions, strings } = model.data, func = model.getFunction(frame);
	if (frame === model.truncatedFrame)
		return "the outermost frames of these stacks are missing";
	if (func < 0)
		return frame === model.rootFrame ? "the selected time" : model.getGroup(frame).field;
	const position = formatSourcePosition(strings[functions.file[func]], functions.line[func]);
	return [KINDS[functions.kind[func]], strings[functions.image[func]], position]
		.filter(Boolean).join(" · ");
}
