<domain type="qemu">
  <name>old</name>
  <uuid>7ec9f9c0-74ad-59e7-8bed-7637868b0bcf</uuid>
  <metadata>
    <made xmlns="https://github.com/muster-fleet/muster/vm/1" by="muster"/>
  </metadata>
  <memory unit="KiB">16384</memory>
  <currentMemory unit="KiB">16384</currentMemory>
  <vcpu placement="static">1</vcpu>
  <os>
    <type arch="x86_64" machine="pc-i440fx-7.2">hvm</type>
    <boot dev="hd"></boot>
  </os>
  <features>
    <acpi></acpi>
    <apic></apic>
  </features>
  <cpu match="exact" mode="custom" check="none">
    <model fallback="forbid">qemu64</model>
  </cpu>
  <clock offset="utc"></clock>
  <on_poweroff>destroy</on_poweroff>
  <on_reboot>restart</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2"></driver>
      <source file="/var/lib/libvirt/images/muster.old.system.qcow2"></source>
      <target dev="vda" bus="virtio"></target>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x04" function="0x0"></address>
    </disk>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw"></driver>
      <source file="/var/lib/libvirt/images/muster.old.cloud-init.iso"></source>
      <target dev="vdb" bus="virtio"></target>
      <readonly></readonly>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x05" function="0x0"></address>
    </disk>
    <controller type="usb" index="0" model="piix3-uhci">
      <address type="pci" domain="0x0000" bus="0x00" slot="0x01" function="0x2"></address>
    </controller>
    <controller type="pci" index="0" model="pci-root"></controller>
    <interface type="network">
      <mac address="52:e3:eb:ac:ff:ce"></mac>
      <source network="default"></source>
      <model type="virtio"></model>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x03" function="0x0"></address>
    </interface>
    <serial type="pty">
      <target type="isa-serial" port="0">
        <model name="isa-serial"></model>
      </target>
      <log file="/var/lib/libvirt/images/muster.old.console.log" append="off"></log>
    </serial>
    <console type="pty">
      <target type="serial" port="0"></target>
      <log file="/var/lib/libvirt/images/muster.old.console.log" append="off"></log>
    </console>
    <input type="mouse" bus="ps2"></input>
    <input type="keyboard" bus="ps2"></input>
    <audio id="1" type="none"></audio>
    <video>
      <model type="vga" heads="1" vram="16384" primary="yes"></model>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x02" function="0x0"></address>
    </video>
    <memballoon model="virtio">
      <address type="pci" domain="0x0000" bus="0x00" slot="0x06" function="0x0"></address>
    </memballoon>
    <rng model="virtio">
      <backend model="random">/dev/urandom</backend>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x07" function="0x0"></address>
    </rng>
  </devices>
</domain>
