// Forms: asking first, uploading a file, and keeping what was typed across one change of page.

const DRAFTS = "toolcell-drafts";
const SIGNED_OUT = "toolcell-signed-out";
const edited = new Set();

document.addEventListener("input", ({ target }) => {
  if (target.name && target.form?.method === "post" && !target.matches("[type=password], [data-secret]")) edited.add(target);
});

function keepDrafts(sent) {
  const drafts = [...edited].map(({ form, name, value, checked }) => (
    { action: form.getAttribute("action"), name, value, checked, sent: form === sent }
  ));
  sessionStorage.setItem(DRAFTS, JSON.stringify(drafts));
}

// The form that was sent needs its text back only if the sign-in had ended.
function restoreDrafts() {
  const [drafts, signedOut] = [DRAFTS, SIGNED_OUT].map((key) => sessionStorage.getItem(key));
  sessionStorage.clear();
  for (const { action, name, value, checked, sent } of JSON.parse(drafts ?? "[]")) {
    const form = [...document.forms].find((each) => each.getAttribute("action") === action);
    const field = form?.elements.namedItem(name);
    if (field && (signedOut || !sent)) edited.add(Object.assign(field, { value, checked }));
  }
}

const signingIn = document.querySelector(".sign-in");
if (signingIn) sessionStorage.setItem(SIGNED_OUT, "1");
else restoreDrafts();

document.addEventListener("keep-drafts", () => keepDrafts());

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) return event.preventDefault();
  document.body.dataset.sent = "1";
  if (event.target.matches(".account")) edited.clear();
  if (!signingIn) keepDrafts(event.target);
});

async function upload(picker, file) {
  const response = await fetch(`${picker.dataset.upload}?name=${encodeURIComponent(file.name)}`, {
    method: "POST",
    headers: { "Toolcell-Csrf": picker.form.elements.csrf.value },
    body: file,
  });
  if (response.redirected) throw new Error("Sign in again, then retry.");
  const cause = response.status === 413 ? "refused a file this large" : `answered ${response.status}`;
  const answer = await response.json().catch(() => ({ problem: `A proxy or the service ${cause}.` }));
  if (answer.problem) throw new Error(answer.problem);
  return answer.id ?? answer.text;
}

document.addEventListener("change", async ({ target: picker }) => {
  if (!picker.dataset.upload) return;
  const into = picker.form.elements.namedItem(picker.dataset.into);
  into.value = "";
  picker.setCustomValidity("The file is still being uploaded.");
  try {
    into.value = (await Promise.all([...picker.files].map((file) => upload(picker, file)))).join(" ");
    edited.add(into);
    picker.setCustomValidity("");
  } catch (error) {
    picker.setCustomValidity(error.message);
    picker.reportValidity();
  }
});
