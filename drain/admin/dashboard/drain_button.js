// The drain and undrain buttons.

import { drainTarget, undrainTarget } from "./api.js";
import { getById, setText } from "./dom.js";

const dialog = document.querySelector("dialog");

export function bindDrainButton(button, action, target) {
  setText(button, action);
  button.ariaLabel = `${action} ${target}`;
  button.onclick = async event => {
    // Ignore the second click of a double click, which would trigger the opposite action.
    if (event.detail > 1 || button.ariaDisabled) return;
    button.ariaDisabled = "true"; // a disabled button would lose the focus
    await submitAction(action, target, false);
    button.ariaDisabled = null;
    dispatchEvent(new Event("drainchange"));
  };
}

async function submitAction(action, target, force) {
  try {
    await (action === "Drain" ? drainTarget(target, force) : undrainTarget(target));
  } catch (error) {
    const title = error.status ? `Could not ${action.toLowerCase()} ${target}` : "No response, so the operation may or may not have been applied";
    const mayForce = action === "Drain" && error.status === 409 && !force;
    if (await showErrorDialog(title, error.message, mayForce)) await submitAction(action, target, true);
  }
}

// showErrorDialog resolves to true if the operator chooses to force the drain.
function showErrorDialog(title, detail, mayForce) {
  setText(getById("dialog-title"), title);
  setText(getById("dialog-detail"), detail);
  getById("force").hidden = !mayForce;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(resolve => dialog.addEventListener("close", () => resolve(dialog.returnValue === "force"), { once: true }));
}
