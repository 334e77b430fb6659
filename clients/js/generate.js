// Writes src/generated/ from the OpenAPI document of the checkout's moontail, or of MOONTAIL_BIN: its types, and a
// function for each request. A function takes the path's parameters in order, then the body, then the query.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const binary = process.env.MOONTAIL_BIN ?? "../../build/moontail";
const api = JSON.parse(execFileSync(binary, ["generate", "openapi"], { encoding: "utf8", maxBuffer: 1 << 26 }));

function resolved(node) {
    return node.$ref ? node.$ref.split("/").slice(1).reduce((parent, key) => parent[key], api) : node;
}

// A body that is one required field may be given as that field's value.
function bodyOf(operation) {
    const schema = resolved(operation.requestBody.content["application/json"].schema);
    const type = `Body<"${operation.operationId}">`;
    const [field, ...others] = Object.keys(schema.properties ?? {});
    if (!others.length && schema.required?.length && resolved(schema.properties[field]).type === "string") {
        return { parameter: `body: string | ${type}`, value: `typeof body === "string" ? { ${field}: body } : body` };
    }
    return { parameter: `body: ${type}${schema.required?.length ? "" : " = {}"}`, value: "body" };
}

function functionOf(path, method, operation) {
    const id = operation.operationId;
    const parameters = [...path.matchAll(/{(\w+)}/g)].map(([, name]) => `${name}: string`);
    const fields = [`method: "${method.toUpperCase()}"`, `path: \`${path.replace(/{(\w+)}/g, "${segment($1)}")}\``];
    if (operation.requestBody) {
        const body = bodyOf(operation);
        parameters.push(body.parameter);
        fields.push(`body: ${body.value}`);
    }
    if (operation.parameters?.some((parameter) => parameter.in === "query")) {
        parameters.push(`query?: Query<"${id}">`);
        fields.push("query");
    }
    return `/** ${operation.summary}. ${operation.description ?? ""} */
export function ${id}(${parameters.join(", ")}): Request<Answer<"${id}">> {
    return { ${fields.join(", ")} };
}
`;
}

const functions = Object.entries(api.paths)
    .filter(([path]) => path.startsWith("/api/"))
    .flatMap(([path, methods]) => Object.entries(methods).map((entry) => functionOf(path, ...entry)));

const options = { rootTypes: true, rootTypesNoSchemaPrefix: true, defaultNonNullable: false, emptyObjectsUnknown: true };
mkdirSync("src/generated", { recursive: true });
writeFileSync("src/generated/types.ts", astToString(await openapiTS(api, options)));
writeFileSync("src/generated/requests.ts",
    ['import { type Answer, type Body, type Query, type Request, segment } from "../request.js";\n', ...functions].join("\n"));
