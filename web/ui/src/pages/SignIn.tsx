/** The forms that sign a person in, and that set a password. */
import { useMutation, useQuery } from "@tanstack/react-query";
import { useState, type FormEvent, type ReactNode } from "react";

import { goToProvider, signIn, signInMethods, type Methods } from "../api/session";
import type { Schemas } from "../api/types";
import { Input } from "../components/Input";
import { closeDialog } from "../components/Overlays";
import { Loading, Notice, Page } from "../components/Page";
import { Prose } from "../components/Prose";

const FIELDS = {
  user: { label: "Name", autoComplete: "username" },
  password: { label: "Password", type: "password", autoComplete: "current-password" },
  new_password: {
    label: "New password",
    type: "password",
    autoComplete: "new-password",
    hint: "At least 12 characters",
  },
  again: { label: "New password again", type: "password", autoComplete: "new-password" },
} as const;
type Typed = Record<keyof typeof FIELDS, string>;

interface FormProps {
  fields: (keyof Typed)[];
  verb: string;
  attempt: (typed: Typed) => Schemas["SignIn"];
  /** The page is loaded anew afterwards, so that nothing of an earlier session stays in it. */
  then?: string;
  notice?: string;
  children?: ReactNode;
}

function PasswordForm({ fields, verb, attempt, then, notice, children }: FormProps): ReactNode {
  const [typed, setTyped] = useState<Typed>({ user: "", password: "", new_password: "", again: "" });
  const run = useMutation({
    networkMode: "always",
    async mutationFn() {
      if (typed.new_password !== typed.again) throw new Error("the two new passwords differ");
      await signIn(attempt(typed));
      if (then) location.replace(then);
      else location.reload();
    },
  });
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    run.mutate();
  };
  const failure = run.isIdle ? notice : run.error?.message;
  return (
    <form onSubmit={submit}>
      {failure && <Notice tone="bad">{failure}</Notice>}
      {fields.map((key) => (
        <Input
          key={key}
          {...FIELDS[key]}
          value={typed[key]}
          onChange={(value) => setTyped((old) => ({ ...old, [key]: value }))}
        />
      ))}
      <div className="actions">
        {children}
        <button className="primary" disabled={run.isPending || run.isSuccess}>
          {verb}
        </button>
      </div>
    </form>
  );
}

function Alone({ title, children }: { title: string; children: ReactNode }): ReactNode {
  return (
    <main className="alone door">
      <div className="brand">
        <img src="/icon.svg" alt="" width={22} height={22} /> Hostler
      </div>
      <Page title={title}>{children}</Page>
    </main>
  );
}

export function useMethods(): Methods | undefined {
  return useQuery({
    queryKey: ["methods"],
    queryFn: signInMethods,
    staleTime: Infinity,
    retry: true,
    retryDelay: 2_000,
  }).data;
}

/** `failure` is why a link or the provider has not signed the person in, and `why` is what the server says of their session. */
export function SignIn({ failure, why }: { failure?: string; why: string }): ReactNode {
  const [methods, provider] = [useMethods(), useMutation({ mutationFn: goToProvider, networkMode: "always" })];
  if (!methods?.is_team) {
    return (
      <Alone title="You are not signed in">
        {methods ? (
          <p>
            <Prose text={`${failure ?? why}.`} />
          </p>
        ) : (
          <Loading />
        )}
      </Alone>
    );
  }
  return (
    <Alone title="Sign in">
      {provider.error && <Notice tone="bad">{provider.error.message}</Notice>}
      <PasswordForm
        fields={["user", "password"]}
        verb="Sign in"
        notice={failure ?? (why === "sign in first" ? undefined : why)}
        attempt={({ user, password }) => ({ method: "password", user, password })}
      />
      {methods.provider && <button onClick={() => provider.mutate()}>Sign in with {methods.provider}</button>}
      <p className="muted">If you have no password or have lost it, ask an admin for a link.</p>
    </Alone>
  );
}

/** The link's secret stays in the address until it is used, so that the page can be loaded again. */
export function Invitation(): ReactNode {
  return (
    <Alone title="Choose your password">
      <PasswordForm
        fields={["new_password", "again"]}
        verb="Set it and sign in"
        then="/"
        attempt={({ new_password }) => ({ method: "invitation", invitation: location.hash.slice(1), new_password })}
      />
    </Alone>
  );
}

export function PasswordChange({ user }: { user: string }): ReactNode {
  return (
    <>
      <p>This signs you out everywhere else.</p>
      <PasswordForm
        fields={["password", "new_password", "again"]}
        verb="Change it"
        attempt={({ password, new_password }) => ({ method: "password", user, password, new_password })}
      >
        <button type="button" onClick={closeDialog}>
          Cancel
        </button>
      </PasswordForm>
    </>
  );
}
