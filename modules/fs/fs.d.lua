---@meta fs

---@class fs
local fs = {}

---@class fs.Record
---@field name string
---@field type "file"|"directory"|"link"|"other"
---@field size integer
---@field modified integer Seconds since 1970

--- Paths are relative to the directory, and cannot lead outside it.
---@class fs.Directory
local Directory = {}

---@param path string
---@param offset? integer From 0
---@param length? integer The most bytes to read
---@return string? data
---@return Error? err
function Directory:read(path, offset, length) end

--- Creates or replaces a file, all at once and durably.
---@param path string
---@param data string
---@return true? written
---@return Error? err
function Directory:write(path, data) end

--- Creates the file if it is missing. The data is durable after `sync`.
---@param path string
---@param data string
---@return integer? size The file's new size
---@return Error? err
function Directory:append(path, data) end

--- Makes a file's contents and its name durable.
---@param path? string
---@return true? synced
---@return Error? err
function Directory:sync(path) end

---@param path string
---@param size integer
---@return true? truncated
---@return Error? err
function Directory:truncate(path, size) end

---@param path string
---@return fs.Record? record
---@return Error? err
function Directory:stat(path) end

---@param path? string
---@return fs.Record[]? records Sorted by name
---@return Error? err
function Directory:list(path) end

--- Replaces `to` if it exists.
---@param from string
---@param to string
---@return true? renamed
---@return Error? err
function Directory:rename(from, to) end

--- Removes a file or an empty folder.
---@param path string
---@return true? removed
---@return Error? err
function Directory:remove(path) end

--- Creates whichever folders of the path are missing.
---@param path string
---@return true? made
---@return Error? err
function Directory:mkdir(path) end

--- Opens an `fs.directory` entry. Needs `fs.get` on the id.
---@param id string
---@return fs.Directory? directory
---@return Error? err
function fs.get(id) end

return fs
