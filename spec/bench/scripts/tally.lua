-- Counts changes, and reports as spec/bench/measure.lua describes.
-- tally(wanted) gives a function to call with each change, which returns true after the last.
return function(wanted)
    local count, checksum = 0, 0
    return function(change)
        local after = change.after
        local id = (after or change.before or error(change.error)).id
        if id > 0 then
            count, checksum = count + 1, checksum + id + (after and #after.note or 0)
            if count == wanted then
                print(("done %d %d"):format(count, checksum))
                return true
            end
        end
    end
end
