-- For redis_exporter's --script option. Each pair that it returns becomes redis_script_values{key="NAME"}.
local values = {}

-- The exporter takes only strings.
local function export(name, value)
  table.insert(values, name)
  table.insert(values, tostring(value))
end

for name, value in string.gmatch(redis.call('INFO', 'lock'), '\n(lock_[%w_]+):(%d+)') do
  export(name, value)
end

-- A database with a held lock has a key. Database 0 is always asked, so that a missing permission shows at once.
local databases = { ['0'] = true }
for db in string.gmatch(redis.call('INFO', 'keyspace'), '\ndb(%d+):') do
  databases[db] = true
end

local longest_queue, longest_wait_ms = 0, 0
for db in pairs(databases) do
  local selected, locks = redis.pcall('SELECT', db), redis.pcall('LOCK.TOP', 'COUNT', 1000)
  -- If the script failed, the exporter would report the whole server as down.
  if selected.err or locks.err then
    return values
  end
  for _, lock in ipairs(locks) do
    -- { 'key', key, 'waiters', waiters, 'longest_wait_ms', milliseconds }
    longest_queue = math.max(longest_queue, lock[4])
    longest_wait_ms = math.max(longest_wait_ms, lock[6])
  end
end
export('lock_longest_queue', longest_queue)
export('lock_longest_wait_ms', longest_wait_ms)

return values
