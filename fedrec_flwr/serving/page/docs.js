// The examples name an item of the catalogue, so they are fetched again once there is a token.
let token;
const refetch = (authorize, system) => given => {
  authorize(given);
  token = given.token.value;
  system.specActions.download(system.specSelectors.url());
};

SwaggerUIBundle({
  url: new URL("openapi.json", location).href,
  dom_id: "#swagger-ui",
  validatorUrl: null,  // or the page would call swagger.io
  plugins: [() => ({statePlugins: {auth: {wrapActions: {authorize: refetch}}}})],
  requestInterceptor(request) {
    if (request.loadSpec && token) request.headers.Authorization = "Bearer " + token;
    return request;
  },
});
