import { call, session } from "../api.js";
import { useAction } from "../dialogs.js";
import { reveal } from "../format.js";
import { Field, html, Logo, Problem } from "../ui.js";

export function SignIn({ why, workspace, onDone }) {
  const { busy, error, start } = useAction(async ({ token, remember }) => {
    token = token.trim();
    if (!/^[ -~]+$/.test(token)) throw new Error("That is not a token: it has characters that no token has.");
    const me = await call("GET", "/me", undefined, { token });
    if (!me.scopes.includes("read")) throw new Error("The console needs a token with the read scope.");
    if (workspace && me.workspace !== workspace)
      throw new Error(`That token is for the workspace ${me.workspace}, and this link is for ${workspace}.`);
    session.keep(token, remember);
    onDone();
  });
  return html`
    <main class="signin">
      <form class="panel stack" method="post" onSubmit=${start}>
        <h1 class="row"><${Logo} /> Sign in to Runbell</h1>
        ${workspace && html`<p class="soft">This link is for the workspace <strong>${reveal(workspace)}</strong>.</p>`}
        <!-- A password manager files the token under this name. -->
        <input hidden name="username" autocomplete="username" value=${location.host} />
        <${Field} label="Token" name="token" type="password" autocomplete="current-password" required autofocus
          hint=${html`Make one with <code>runbell token create</code>.`} />
        <label class="check"><input type="checkbox" name="remember" /> Remember me on this device</label>
        <${Problem} error=${error ?? (!busy && why)} />
        <button class="primary" aria-disabled=${busy}>Sign in</button>
      </form>
    </main>`;
}
