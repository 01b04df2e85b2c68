// Renders the report header: the title, a summary, the warnings, and a dialog with the full text.
import { KINDS } from "./data.js";
import { PROFILE_TITLES } from "./format.js";
import { createElement, getElement } from "./widgets.js";

// Returns the values of the `name: value` lines, which are indented in a differential report.
function getValues(lines, name) {
	return lines.map(line => line.trimStart()).filter(line => line.startsWith(`${name}: `))
		.map(line => line.slice(name.length + 2));
}

function getTargets(lines) {
	const getLabelledValues = name => getValues(lines, name).map(value => `${name} ${value}`);
	return [...getValues(lines, "Command"), ...getLabelledValues("Process"),
		...getLabelledValues("Cgroup")];
}

function createSummary(lines, ...prefixes) {
	const items = [...prefixes,
		...getValues(lines, "Samples").map(text => text.replace(/^\d+/, "$& samples")),
		...["Usage", "Growth", "Live", "Allocated"].flatMap(name =>
			getValues(lines, name).map(text => `${name.toLowerCase()} ${text}`)),
		...getValues(lines, "Time"), ...getValues(lines, "Busy").map(text => `busy ${text}`),
		...getValues(lines, "Idle").map(text => `${text.split(" of ")[0]} of idle time omitted`)];
	return createElement("p", "", ...items.map(text => createElement("span", "", text)));
}

export function showHeader({ data, isDifference }) {
	// In a page with waits, the measure switch replaces the name of the event.
	const { header } = data;
	const events = data.measure ? [] : [getValues(header, "Measure")[0] ?? data.event];
	const title = isDifference ? "Difference of two profiles" : getTargets(header)[0] || "Profile";
	getElement("title").textContent = title;
	document.title = `${title} – sysreport`;

	const second = header.indexOf("Second profile:");
	const summarizeProfile = (name, lines) =>
		createSummary(lines, name, ...getTargets(lines), ...events);
	getElement("facts").append(...second < 0 ? [createSummary(header, ...events)] :
		[summarizeProfile(PROFILE_TITLES[0], header.slice(0, second)),
			summarizeProfile(PROFILE_TITLES[1], header.slice(second))]);
	getElement("header").textContent = data.header.join("\n");
	getElement("about").hidden = !data.header.length;
	const caveats = [...data.warnings, ...getValues(header, "Hint")];
	getElement("caveats").append(...caveats.map(text => createElement("li", "", text)));

	const keys = isDifference ? ["more", "less", "noise"] : KINDS.slice(0, -1);
	getElement("legend").append(...keys.map(key =>
		createElement("span", "", createElement("i", `swatch ${key}`), key)));
}
