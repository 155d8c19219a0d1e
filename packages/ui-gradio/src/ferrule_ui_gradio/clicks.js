// Runs once, when the page loads. It notes what Gradio does not pass on about a click.
() => {
  window.ferrule = {};
  const note = (event) => {
    window.ferrule.isRepeatedClick = event.detail > 1;
    const control = event.target.closest(".fr-fork");
    if (control) {
      window.ferrule.forkedStep = control.value;
      document.getElementById("fork").click();
    }
  };
  document.addEventListener("click", note, true);
}
