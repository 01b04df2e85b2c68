// The entry point of a page of CPU samples.
import { Model } from "./model.js";
import { Palette } from "./palette.js";
import { Viewer, startViewer } from "./viewer.js";

startViewer(data => new Viewer(new Model(data), new Palette()));
