import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";

import { queries } from "./api/queries";
import { signInFromAddress } from "./api/session";
import { App } from "./App";
import { applyStoredTheme } from "./lib/theme";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/parts.css";

applyStoredTheme();
const signInFailure = await signInFromAddress();
createRoot(document.getElementById("root")!).render(
  <QueryClientProvider client={queries}>
    <App signInFailure={signInFailure} />
  </QueryClientProvider>,
);
