-- wrk script: take turns among as many clients as the first argument says.

local requests, turn = {}, 0

function init(args)
  for n = 1, tonumber(args[1]) do
    requests[n] = wrk.format(nil, nil, { ['X-Client'] = 'client-' .. n })
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  print(string.format('RESULT %d %d %d %d',
    summary.requests, summary.duration, summary.errors.status, latency:percentile(99)))
end
