-- Draws the rates of the main benchmarks as an SVG bar chart, each group to its own scale.
local chart = {}

local SHOWN = { "lan", "kafka", "snapshot" }
local WIDTH, LABELS, BARS, ROW = 720, 150, 460, 22

local function draw_race(parts, y, title, race, number)
    local fastest = 0
    for _, entry in ipairs(race.entries) do
        fastest = math.max(fastest, entry.figures.rate)
    end
    parts[#parts + 1] = ('<text x="16" y="%d" font-weight="bold">%s (%s)</text>'):format(y, title, race.label)
    for _, entry in ipairs(race.entries) do
        y = y + ROW
        local length = math.ceil(BARS * entry.figures.rate / fastest)
        parts[#parts + 1] = table.concat({
            ('<text x="%d" y="%d" text-anchor="end">%s</text>'):format(LABELS - 8, y, entry.name),
            ('<rect x="%d" y="%d" width="%d" height="16" fill="%s"/>'):format(LABELS, y - 13, length,
                entry.name:find("^moontail") and "#3b5bdb" or "#adb5bd"),
            ('<text x="%d" y="%d">%s/s</text>'):format(LABELS + length + 6, y, number(entry.figures.rate)),
        })
    end
    return y + 2 * ROW
end

-- `saved` has results by name, and number(value) gives a figure's text. Nil unless all that it shows have run.
function chart.draw(saved, number)
    local parts, y = {}, 28
    for _, name in ipairs(SHOWN) do
        if not saved[name] then
            return nil
        end
        y = draw_race(parts, y, saved[name].about, saved[name].races[1], number)
    end
    return ([[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#212529">
<rect width="100%%" height="100%%" fill="#fff"/>
%s
</svg>
]]):format(WIDTH, y - ROW, table.concat(parts, "\n"))
end

return chart
