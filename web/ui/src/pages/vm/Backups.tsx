import type { ReactNode } from "react";

import { backup } from "../../actions/vms";
import { namesOf, useAll } from "../../api/live";
import type { Vm } from "../../api/types";
import { Do } from "../../components/Action";
import { Loading, Notice, Section, To } from "../../components/Page";
import { BackupTable } from "../BackupTable";

export function VmBackups({ vm }: { vm: Vm }): ReactNode {
  const repositories = useAll("repository");
  if (!repositories.isComplete) return <Loading />;
  if (repositories.items.length === 0) {
    return (
      <p className="placeholder">
        Backups need a repository, which an admin adds under <To path="/backups">Backups</To>.
      </p>
    );
  }
  return (
    <Section
      title="Backups"
      actions={
        <Do role="operator" action={() => backup([vm], namesOf(repositories))}>
          Back up now
        </Do>
      }
    >
      {vm.backups?.map(
        ({ repository, failure }) =>
          failure && (
            <Notice key={repository} tone="bad">{`the last backup to ${repository} has failed: ${failure}`}</Notice>
          ),
      )}
      <BackupTable project={vm.project ?? undefined} vm={vm.name} />
    </Section>
  );
}
