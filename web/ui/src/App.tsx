import type { ReactNode } from "react";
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
import { NetworkPage, Networks } from "./pages/Networks";
import { NewVm } from "./pages/NewVm";
import { NodePage } from "./pages/NodePage";
import { Nodes } from "./pages/Nodes";
import { Overview } from "./pages/Overview";
import { Projects } from "./pages/Projects";
import { Shares } from "./pages/Shares";
import { Trash } from "./pages/Trash";
import { VmPage } from "./pages/vm/VmPage";
import { Vms } from "./pages/Vms";
import { Volumes } from "./pages/Volumes";
import { Sidebar } from "./Sidebar";
import { Prose } from "./components/Prose";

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

export function App({ linkFailure }: { linkFailure?: string }): ReactNode {
  const [{ data: caller, error }, [here]] = [useCaller(), useLocation()];
  if (hasCode(error, "unauthenticated", "expired", "forbidden")) {
    return (
      <main className="alone">
        <Page title="You are not signed in">
          <p>
            <Prose text={`${linkFailure ?? error.message}.`} />
          </p>
        </Page>
      </main>
    );
  }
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
