from pycaffe_lite.backend.cpu.machine import Machine

class CostModel:
    def __init__(self, machine: Machine) -> None: ...
