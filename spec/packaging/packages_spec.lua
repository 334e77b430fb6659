-- What `./dev package` makes, installed outside the checkout.
local uv = require("luv")
local files = require("spec.support.files")
local http = require("spec.support.http")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local AS_ROOT = uv.getuid() == 0 and {} or { "sudo" }

-- The paths of what it made.
local function package(...)
    local lines = process.run({ files.root .. "/dev", "package", ... }, { timeout = 900 }):succeed():lines()
    return files.root .. "/" .. lines[1], lines[2] and files.root .. "/" .. lines[2]
end

local function assert_watches(argv)
    local output = process.output(argv, { cwd = "/" })
    assert.matches("snapshot.*insert.*update.*delete", output)
end

describe("the .deb #release", function()
    it("installs, with its user and its service, and runs the main job as that user", function()
        local folder, overlays = files.temporary_folder(), {}
        process.output({ "cp", package(), folder .. "/moontail.deb" })
        for _, path in ipairs({ "/etc", "/usr", "/var" }) do
            overlays = process.argv(overlays, "--overlay-src", path, "--tmp-overlay", path)
        end
        assert_watches(process.argv(AS_ROOT, "bwrap", "--ro-bind", "/", "/", overlays, "--dev", "/dev",
            "--tmpfs", "/run", "--perms", "1777", "--tmpfs", "/tmp", "--ro-bind", folder, "/tmp/package",
            "--tmpfs", files.root, "--unsetenv", "TMPDIR",
            "--cap-add", "ALL", "sh", "-ec", [[
                dpkg --install /tmp/package/moontail.deb >&2
                test -f /lib/systemd/system/moontail.service
                exec setpriv --reuid moontail --regid moontail --clear-groups sh -ec '
                    /usr/bin/moontail check -c /etc/moontail/moontail.yaml >&2
                    cp -r /usr/share/doc/moontail/scripts/examples /tmp/examples && cd /tmp/examples
                    /usr/bin/moontail exec -c sqlite.yaml watch.lua'
            ]]))
    end)
end)

describe("the portable build #conda #release", function()
    local tarball, image, settings

    lazy_setup(function()
        local archive
        tarball, archive = package("portable")
        local layout = files.temporary_folder()
        image = files.temporary_folder() .. "/bundle"
        process.output({ "tar", "-xf", archive, "-C", layout })
        local tag = process.output({ "umoci", "list", "--layout", layout }):match("%S+")
        process.output({ "umoci", "unpack", "--rootless", "--image", layout .. ":" .. tag, image })
        settings = json.decode(files.read(image .. "/config.json")).process
    end)

    it("runs from a tarball, through a link, on a machine with none of its libraries", function()
        local folder = files.temporary_folder() .. "/with space"
        process.output({ "sh", "-ec", [[mkdir "$0" && cd "$0" && tar -xzf "$1" && ln -s moontail-*/bin/moontail link
            cp -r moontail-*/share/doc/moontail/scripts/examples/* .]], folder, tarball })
        local hidden = {}
        for path in process.output({ "ldd", files.root .. "/build/moontail" }):gmatch("=> (%S+)") do
            if not path:find("/libc%.so") then
                hidden = process.argv(hidden, "--ro-bind", "/dev/null", uv.fs_realpath(path))
            end
        end
        assert_watches(process.argv("bwrap", "--dev-bind", "/", "/", hidden, "--tmpfs", vendor.install("cache"),
            "--chdir", folder, "./link", "exec", "-c", "sqlite.yaml", "watch.lua"))
    end)

    -- As a container engine would run the image, with `manifest` in /etc/moontail and a new volume.
    local function start_container(manifest, env)
        local folder, variables = files.temporary_folder(), {}
        files.write(folder .. "/moontail.yaml", manifest)
        for _, variable in ipairs(settings.env) do
            variables = process.argv(variables, "--setenv", variable:match("^(.-)=(.*)"))
        end
        for name, value in pairs(env) do
            variables = process.argv(variables, "--setenv", name, value)
        end
        return process.start(process.argv("bwrap", "--unshare-user", "--uid", "65532", "--gid", "65532",
            "--die-with-parent", "--ro-bind", image .. "/rootfs", "/", "--bind", "/proc", "/proc", "--dev", "/dev",
            "--tmpfs", "/var/lib/moontail", "--ro-bind", folder, "/etc/moontail", "--chdir", settings.cwd,
            "--clearenv", variables, settings.args))
    end

    local function shop()
        local db, replica = postgres.database(), postgres.database()
        db:sql((files.read(files.root .. "/packaging/compose/shop.sql"):gsub("CREATE DATABASE.*", "")))
        return db, replica, { DATABASE_URL = db.url, REPLICA_URL = replica.url }
    end

    local function assert_mirrors(db, replica, id)
        db:sql(("INSERT INTO users VALUES (%d, 'Grace')"):format(id))
        local query = "TABLE users ORDER BY id"
        wait.passes(function() assert.equal(db:sql(query), replica:sql(query)) end)
    end

    it("has an image whose user is not root, and owns only the state directory", function()
        local layout = files.temporary_folder()
        process.output({ "tar", "-xf", (tarball:gsub("tar%.gz$", "oci.tar")), "-C", layout })
        local function blob(descriptor) return layout .. "/blobs/" .. descriptor.digest:gsub(":", "/") end
        local manifest = json.decode(files.read(blob(json.decode(files.read(layout .. "/index.json")).manifests[1])))
        assert.equal("65532:65532", json.decode(files.read(blob(manifest.config))).config.User)
        local owned = {}
        for _, layer in ipairs(manifest.layers) do
            local listing = process.output({ "tar", "--numeric-owner", "-tvf", blob(layer) })
            for path in listing:gmatch(" 65532/[^\n]* (%S+)\n") do
                owned[#owned + 1] = path
            end
        end
        assert.same({ "./var/lib/moontail/" }, owned)
    end)

    it("runs the Compose example's manifest on a read-only root", function()
        local db, replica, env = shop()
        start_container(files.read(files.root .. "/packaging/compose/moontail.yaml"), env)
        assert_mirrors(db, replica, 2)
        local compose = vendor.install("conda", "docker-compose") .. "/docker-compose"
        assert.matches("read_only: true", process.output({ compose, "config" },
            { cwd = files.root .. "/packaging/compose", env = { POSTGRES_PASSWORD = "secret" } }))
    end)

    it("runs the Kubernetes example's manifest twice, and survives the loss of the leader", function()
        local db, replica, env = shop()
        env.STATE_URL, env.OPERATOR_TOKEN = postgres.database().url, "token-of-the-spec"
        local function start_pod()
            local address = tcp.host .. ":" .. tcp.free_port()
            local manifest = files.read(files.root .. "/packaging/kubernetes/moontail.yaml")
            local container = start_container((manifest:gsub("0.0.0.0:8080", address)), env)
            wait.passes(function() assert.equal(200, http.get("http://" .. address .. "/livez").status) end)
            return container, function() return http.get("http://" .. address .. "/readyz").status end
        end
        local leader, is_first_ready = start_pod()
        assert_mirrors(db, replica, 2)
        local _, is_second_ready = start_pod()
        assert.same({ 200, 503 }, { is_first_ready(), is_second_ready() })
        leader:kill()
        assert_mirrors(db, replica, 3)
        assert.equal(200, is_second_ready())
        assert.matches("replicas: 2", process.output({ vendor.install("conda", "kubernetes-client") .. "/kubectl",
            "kustomize", files.root .. "/packaging/kubernetes" }))
    end)
end)
