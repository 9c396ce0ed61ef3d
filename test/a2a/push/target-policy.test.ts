// These tests call only the policy, which neither connects nor resolves a name.
import { expect, test } from "vitest";
import { TargetPolicy } from "../../../src/protocols/a2a/push/target-policy.ts";

const NAMED_URL = new URL("https://receiver.test/");

const allowsHost = (host, allowPushHosts = []) =>
  new TargetPolicy(allowPushHosts).allowsUrl(new URL(`http://${host}/`));

test.each([
  ...["0.0.0.0", "10.1.2.3", "100.64.0.1", "127.255.0.1", "169.254.1.1", "172.31.255.255", "192.168.0.1"],
  ...["192.0.0.8", "198.19.0.1", "224.0.0.1", "255.255.255.255"],
  ...["::", "::1", "fe80::1", "fe80::1%eth0", "fc00::1", "fd12::1", "fec0::1", "ff02::1", "2001:db8::1", "2001::1"],
  ...["::ffff:127.0.0.1", "::ffff:a00:1", "::127.0.0.1", "::ffff:0:a00:1", "2002:7f00:1::"],
  ...["64:ff9b::a00:1", "64:ff9b::127.0.0.1", "64:ff9b:1::1", "not an address"],
])("the resolved address %s is refused", (address) => {
  expect(new TargetPolicy().allowsAddress(NAMED_URL, address)).toBe(false);
});

test.each(["11.0.0.1", "172.32.0.1", "100.128.0.1", "223.255.255.254", "2a00::1", "2001:200::1", "64:ff9b::b00:1"])(
  "the resolved address %s is allowed",
  (address) => {
    expect(new TargetPolicy().allowsAddress(NAMED_URL, address)).toBe(true);
  },
);

test.each([
  ...["127.1", "2130706433", "0x7f.1", "0177.0.0.1", "127.0.0.1.", "%31%32%37.0.0.1", "①②⑦.0.0.1", "0", "012.1"],
  ...["[::1]", "[0:0:0:0:0:ffff:7f00:1]", "[::ffff:10.0.0.1]", "localhost", "LOCALHOST.", "a.localhost"],
])("the host %s is refused by its URL alone", (host) => {
  expect(allowsHost(host)).toBe(false);
});

test.each([
  ["127.0.0.1", ["127.0.0.1:81", "[::ffff:127.0.0.1]", "localhost"], ["127.0.0.2", "[::1]"]],
  ["127.0.0.1:80", ["127.0.0.1"], ["127.0.0.1:81"]],
  [" LocalHost", ["localhost:81"], ["127.0.0.1", "a.localhost"]],
  ["10.1.0.0/16", ["10.1.255.1"], ["10.2.0.1", "localhost"]],
  ["::1", ["[::1]:81"], ["127.0.0.1"]],
  ["[::1]:81", ["[::1]:81"], ["[::1]"]],
  ["fd00::/8", ["[fd12::1]"], ["[fc00::1]"]],
])("the entry %j allows %j but not %j", (entry, allowedHosts, refusedHosts) => {
  expect([...allowedHosts, ...refusedHosts].filter((host) => allowsHost(host, [entry]))).toEqual(allowedHosts);
});

test("a listed name may resolve to any address, but another name may not", () => {
  const policy = new TargetPolicy(["receiver.test"]);
  expect(policy.allowsAddress(NAMED_URL, "10.0.0.1")).toBe(true);
  expect(policy.allowsAddress(new URL("https://a.receiver.test/"), "10.0.0.1")).toBe(false);
});

test.each(["", "*", "http://receiver.test", "receiver.test/path", "10.0.0.0/33", "a@b", "receiver.test:99999"])(
  "the entry %j is invalid",
  (entry) => {
    expect(() => new TargetPolicy([entry])).toThrow(/Invalid entry .* in allowPushHosts/);
  },
);
