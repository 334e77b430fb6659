-- TLS on loopback, with a self-signed certificate for "localhost".
--
--   tls.certificate()     a folder with cert.pem and key.pem
--   tls.server(words)     `openssl s_server` with those arguments; gives its port and that folder
local files = require("spec.support.files")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local tls = {}

function tls.certificate()
    local folder = files.temporary_folder()
    process.output({
        "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "key.pem", "-out", "cert.pem",
        "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost",
    }, { cwd = folder })
    return folder
end

function tls.server(words)
    local folder, port = tls.certificate(), tcp.free_port()
    local options = { "-key", "key.pem", "-cert", "cert.pem", "-accept", "127.0.0.1:" .. port }
    process.start(process.argv("openssl", "s_server", options, words), { cwd = folder })
    wait.eventually(function() return tcp.is_open(port) end, "the TLS server")
    return port, folder
end

return tls
