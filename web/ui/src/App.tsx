import { useState, type ReactNode } from "react";
import { Route, Switch, useLocation } from "wouter";

import { hasCode } from "./api/client";
import { useCaller } from "./api/queries";
import { Contained } from "./components/Contained";
import { Overlays } from "./components/Overlays";
import { Loading, Missing, Notice, Page } from "./components/Page";
import { sentence } from "./lib/format";
import { Access } from "./pages/Access";
import { Backups } from "./pages/Backups";
import { Events } from "./pages/Events";
import { Isos } from "./pages/Isos";
import { FirewallPage, Firewalls } from "./pages/Firewalls";
import { NetworkPage, Networks } from "./pages/Networks";
import { NewVm } from "./pages/NewVm";
import { NodePage } from "./pages/NodePage";
import { Nodes } from "./pages/Nodes";
import { Overview } from "./pages/Overview";
import { Projects } from "./pages/Projects";
import { Shares } from "./pages/Shares";
import { Invitation, SignIn } from "./pages/SignIn";
import { Trash } from "./pages/Trash";
import { VmPage } from "./pages/vm/VmPage";
import { Vms } from "./pages/Vms";
import { Volumes } from "./pages/Volumes";
import { Sidebar } from "./Sidebar";

function Routes(): ReactNode {
  return (
    <Switch>
      <Route path="/" component={Overview} />
      <Route path="/vms" component={Vms} />
      <Route path="/vms/new/:source?">{({ source }) => <NewVm source={source} />}</Route>
      <Route path="/vms/:id/:tab?">{({ id, tab }) => <VmPage key={id} id={id} tab={tab} />}</Route>
      <Route path="/nodes" component={Nodes} />
      <Route path="/nodes/:id">{({ id }) => <NodePage id={id} />}</Route>
      <Route path="/volumes" component={Volumes} />
      <Route path="/trash" component={Trash} />
      <Route path="/shares" component={Shares} />
      <Route path="/isos" component={Isos} />
      <Route path="/firewalls" component={Firewalls} />
      <Route path="/firewalls/:id">{({ id }) => <FirewallPage id={id} />}</Route>
      <Route path="/networks" component={Networks} />
      <Route path="/networks/:id">{({ id }) => <NetworkPage id={id} />}</Route>
      <Route path="/backups" component={Backups} />
      <Route path="/projects" component={Projects} />
      <Route path="/access" component={Access} />
      <Route path="/events" component={Events} />
      <Missing what="page" isComplete />
    </Switch>
  );
}

export function App({ signInFailure }: { signInFailure?: string }): ReactNode {
  const [{ data: caller, error }, [here]] = [useCaller(), useLocation()];
  // The error is gone while the question is asked again, and the form must keep what has been typed meanwhile.
  const [whySignedOut, setWhySignedOut] = useState<string>();
  if (!whySignedOut && hasCode(error, "unauthenticated", "expired", "forbidden")) setWhySignedOut(error.message);
  if (whySignedOut && caller && !error) setWhySignedOut(undefined);
  if (here === "/invitation") return <Invitation />;
  if (whySignedOut) return <SignIn failure={signInFailure} why={whySignedOut} />;
  const outage = error && (
    <Notice tone="bad">
      <strong>The scheduler cannot be reached.</strong> VMs keep running. {caller && "What you see may be out of date."}{" "}
      This page keeps trying.
      <br />
      <small>{sentence(error.message)}</small>
    </Notice>
  );
  if (!caller) return <main className="alone">{outage ? <Page title="Hostler">{outage}</Page> : <Loading />}</main>;
  return (
    <div className="frame">
      <a className="skip" href="#content">
        Skip to the content
      </a>
      <Sidebar caller={caller} />
      <main id="content" tabIndex={-1}>
        {outage}
        <Contained key={here.split("/")[1]}>
          <Routes />
        </Contained>
      </main>
      <Overlays />
    </div>
  );
}
