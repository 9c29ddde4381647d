import { render } from "preact";
import "./lib/theme";
import { App } from "./shell/App";
import "./styles/index.css";

render(<App />, document.body);
