// Not a module, so that it runs before the first paint and a chosen theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("playhead-theme") ?? "";
