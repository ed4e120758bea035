export default {
  build: {
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    // The content security policy allows no inline script, and the browsers that can run the pages need no polyfill.
    modulePreload: { polyfill: false },
    assetsInlineLimit: 0,
    // noVNC's licence asks that its notice goes with it.
    license: { fileName: "licenses.txt" },
  },
};
